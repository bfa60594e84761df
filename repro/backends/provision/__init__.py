"""Backend-independent provisioning: build steps, toolchains, and Python environments for the host."""

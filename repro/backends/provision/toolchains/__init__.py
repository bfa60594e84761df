"""One module for each toolchain. Each returns the BuildSteps that install it."""

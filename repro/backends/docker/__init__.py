"""Linux containers, native or emulated, on any Docker daemon."""

"""The part of the worker that runs inside a pytest process."""

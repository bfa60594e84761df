"""Persistent data: run directories, the history and the cache, and the masking of secrets in them."""

"""Parses a CI log in one pass, in memory that does not grow with its size."""

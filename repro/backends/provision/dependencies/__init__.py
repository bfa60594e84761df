"""Determines the Python packages that a project declares for its tests, by asking the tools that it uses."""

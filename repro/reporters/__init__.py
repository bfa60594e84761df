"""Formats a command's result for the terminal, and as JSON, Markdown, HTML, JUnit XML and CSV."""

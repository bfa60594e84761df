"""Parsers for test reports, stack traces, rule files and other input."""

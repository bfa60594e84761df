"""Benchmarks repro against comparable tools: `nox -s bench`. docs/performance.md has the method and the figures."""

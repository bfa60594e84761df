"""Searches for the cause of a failure (`repro hunt`), and verifies its fix (`repro verify`)."""

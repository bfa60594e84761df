"""Reads what the checkout under test contains and declares."""

"""Pure functions that classify attempts, group failures and compute statistics."""

"""Immutable data types, the condition registry, and facts about the host."""

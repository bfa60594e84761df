"""Schedules, executes and records attempts.

One thread at a time owns the state of a run: the work items, the row states, the summary and the run
directory. Batch executors run in other threads, and only emit events and read immutable row profiles.
"""

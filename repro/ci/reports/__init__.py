"""Loads the test reports of CI runs into a summary, or into the ids of the tests that failed."""

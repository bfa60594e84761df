"""Converts between the jobs of CI workflows and the legs of a matrix."""

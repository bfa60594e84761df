"""Known Issue rules: matching, explaining mismatches, and generating rules."""

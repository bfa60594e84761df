"""Input from and output for CI systems: logs, test reports and workflow files."""

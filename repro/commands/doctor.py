"""`repro doctor`: checks which platforms this machine can run."""

from typing import Any

from repro.backends.diagnostics import apply_fixes, run_diagnostics
from repro.commands.base import CommandListener, CommandResult
from repro.commands.declarations import DoctorOptions
from repro.errors import ExitCode


def diagnose_machine(options: DoctorOptions, listener: CommandListener) -> CommandResult[dict[str, Any]]:
    """Return the state of each component, after applying the fixes if --fix is given."""
    diagnostics, exit_code = run_diagnostics(), ExitCode.OK
    if options.applies_fixes:
        apply_fixes(diagnostics, listener.log_progress)
        diagnostics = run_diagnostics()
        if any(diagnostic.fix_commands for diagnostic in diagnostics):
            exit_code = ExitCode.INCONCLUSIVE
    findings = [
        {
            "subject": item.component,
            "is_ready": item.is_ready,
            "detail": item.detail,
            "fix": item.fix_commands,
        }
        for item in diagnostics
    ]
    return CommandResult(exit_code, {"findings": findings})

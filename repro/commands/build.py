"""`repro build`: builds the environments of a matrix."""

from dataclasses import replace
from typing import Any

from repro.commands.base import CommandListener, CommandResult, MaskingListener
from repro.commands.declarations import BuildOptions
from repro.commands.run_config import build_environment_config
from repro.engine.local_environment import open_local_environments, prepare_environments
from repro.errors import ExitCode, UsageError
from repro.store.masking import create_masker


def build_environments(options: BuildOptions, listener: CommandListener) -> CommandResult[dict[str, Any]]:
    """Build each leg's environment, and return its fingerprint or its error."""
    if options.matrix_name and options.matrix:
        raise UsageError("specify either MATRIX or --matrix, not both")
    config = build_environment_config(replace(options, matrix=options.matrix_name or options.matrix))
    masker = create_masker(config)
    with open_local_environments(config, MaskingListener(listener, masker).log_progress) as environments:
        errors = prepare_environments(environments)
    environment_data = [
        {
            "platform": str(environment.leg.platform),
            "conditions": dict(environment.leg.conditions),
            "problem": masker.mask_text(str(errors[environment])) if environment in errors else None,
            "fingerprint": environment.fingerprint or None,
        }
        for environment in environments
    ]
    exit_code = ExitCode.INCONCLUSIVE if errors else ExitCode.OK
    return CommandResult(exit_code, {"environments": masker.mask_identifiers(environment_data)})

"""`repro shell`: opens an interactive shell in one leg's environment."""

import signal
from typing import Any

from repro.commands.base import CommandListener, CommandResult, MaskingListener
from repro.commands.declarations import ShellOptions
from repro.commands.run_config import build_environment_config
from repro.engine.local_environment import open_local_environments
from repro.errors import UsageError
from repro.store.masking import create_masker


def open_shell(options: ShellOptions, listener: CommandListener) -> CommandResult[dict[str, Any]]:
    """Run a shell where the leg's attempts run, and return its exit code. Call it from the main thread."""
    config = build_environment_config(options, options.tests)
    if len(config.legs) > 1:
        raise UsageError(
            "the matrix has several legs; select one with -p and -c:"
            + "".join(f"\n  {leg}" for leg in config.legs)
        )
    log_progress = MaskingListener(listener, create_masker(config)).log_progress
    with open_local_environments(config, log_progress) as (environment,):
        environment.prepare_environment()
        # The shell handles Ctrl-C. Unlike SIG_IGN, a handler is not inherited by it.
        previous_handler = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            return CommandResult(environment.backend.open_shell(environment.variables), {})
        finally:
            signal.signal(signal.SIGINT, previous_handler)

"""`repro plan`: splits a matrix into GitHub Actions jobs."""

from typing import Any

from repro.ci.workflows.job_plan import plan_ci_jobs
from repro.commands.base import CommandListener, CommandResult
from repro.commands.declarations import PlanOptions
from repro.commands.run_config import build_matrix_config
from repro.errors import ExitCode
from repro.store.history_reader import load_round_durations
from repro.store.state_directory import get_history_path


def plan_jobs(options: PlanOptions, listener: CommandListener) -> CommandResult[dict[str, Any]]:
    """Return the jobs, as the `include` list of a GitHub Actions matrix."""
    _, config = build_matrix_config(options)
    durations = load_round_durations(
        get_history_path(options.history_path, config.base_directory), config.tests
    )
    return CommandResult(ExitCode.OK, {"include": plan_ci_jobs(config, durations, options.shard_count)})

"""Divides a matrix's legs into the jobs of a GitHub Actions workflow."""

import math
from collections.abc import Callable
from typing import Any

from repro.errors import UsageError
from repro.model.ci_runners import get_github_runner, parse_runner_label
from repro.model.conditions import format_leg_label
from repro.model.config import Leg, RunConfig
from repro.model.platform import is_emulated
from repro.store.masking import create_masker

MAX_CI_JOBS = 256
# The fraction of a job's budget that is planned for attempts. The remainder is for start-up and control checks.
_PLANNED_BUDGET_FRACTION = 0.5
# Used if the history has no durations.
_DEFAULT_ATTEMPTS_PER_SHARD = 1000
# The concurrent job limit of GitHub's Free plan.
_MAX_SHARDS = 20


def plan_ci_jobs(
    config: RunConfig, get_round_duration: Callable[[Leg], float | None], shard_count: int | None
) -> list[dict[str, Any]]:
    """Return the entries of the workflow's job matrix. A round is one attempt of each of a leg's tests."""
    sampling, ci_jobs = config.sampling, []
    if shard_count and shard_count * len(config.legs) > MAX_CI_JOBS:
        raise UsageError(
            f"--shards {shard_count} makes {shard_count * len(config.legs)} jobs, and GitHub's limit is {MAX_CI_JOBS}; use fewer shards"
        )
    masker = create_masker(config)
    planned_budget = _PLANNED_BUDGET_FRACTION * (sampling.budget or math.inf)
    for leg_number, leg in enumerate(config.legs, 1):
        round_duration = get_round_duration(leg)
        required_shard_count = sampling.attempt_count * (
            round_duration / planned_budget if round_duration else 1 / _DEFAULT_ATTEMPTS_PER_SHARD
        )
        leg_shard_count = shard_count or min(
            max(1, math.ceil(required_shard_count)), _MAX_SHARDS, MAX_CI_JOBS // len(config.legs)
        )
        leg_shard_count, runner = (
            min(leg_shard_count, sampling.attempt_count),
            get_github_runner(leg.platform),
        )
        runner_platform = parse_runner_label(runner)
        leg_label = format_leg_label(str(leg.platform), masker.mask_identifiers(dict(leg.conditions)))
        ci_jobs += [
            {
                "name": leg_label + (f" {shard_number}/{leg_shard_count}" if leg_shard_count > 1 else ""),
                "id": f"{leg_number}-{shard_number}",
                "runner": runner,
                "platform": str(leg.platform),
                "leg": leg_number,
                "shard": f"{shard_number}/{leg_shard_count}",
                "emulated": bool(
                    leg.platform.arch
                    and runner_platform
                    and is_emulated(leg.platform.arch, runner_platform.arch or "")
                ),
            }
            for shard_number in range(1, leg_shard_count + 1)
        ]
    return ci_jobs

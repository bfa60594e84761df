"""The strategy that bisects the differences between `--good` and `--bad` down to a package and its release."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from repro.errors import InfrastructureError, UnavailableError, UsageError
from repro.hunt import messages
from repro.hunt.confirmation import confirm_cause
from repro.hunt.shrinking import NotReproducedError, Shrinker
from repro.hunt.state import HuntState
from repro.hunt.trial import PlannedTrial, Trial, TrialGroup
from repro.hunt.trial_runner import TrialRunner
from repro.hunt.versions import list_releases_between, read_versions
from repro.model.versions import PACKAGE_PREFIX


def has_version_options(state: HuntState) -> bool:
    """Return whether the user passed `--good` or `--bad`."""
    return bool(state.good_versions or state.bad_versions)


def generate_version_trials(state: HuntState) -> Iterator[TrialGroup]:
    """Yield one trial, with the `--good` versions as `base_leg` and the differing `--bad` versions as `conditions`."""
    leg = state.legs[0]
    good_versions = read_versions(state.good_versions, "--good", state.runner, leg)
    bad_versions = read_versions(state.bad_versions, "--bad", state.runner, leg)
    shared_versions = {name: version for name, version in good_versions.items() if name in bad_versions}
    differences = tuple(
        (name, bad_versions[name])
        for name, version in shared_versions.items()
        if bad_versions[name] != version
    )
    if not differences:
        raise UsageError(
            "no package has different versions in --good and --bad; check both values, or omit them"
        )
    trial = Trial(replace(leg, conditions={**leg.conditions, **shared_versions}), differences)
    yield TrialGroup(
        "the --bad versions", [PlannedTrial(trial, 100)], custom_search=partial(_bisect_versions, state)
    )


def _bisect_versions(state: HuntState, group: TrialGroup) -> None:
    runner, findings = state.runner, state.findings
    ((bad_trial, attempt_count),) = group.trials
    bad_result, good_result = runner.add_trials([bad_trial, bad_trial.baseline])
    for option, result in (("--bad", bad_result), ("--good", good_result)):
        if result.error:
            raise UnavailableError(f"cannot install the {option} versions: {result.error}")
    runner.run_trials(
        [(bad_result, attempt_count)],
        max_duration=runner.budget.total_seconds * group.budget_fraction,
        stop_condition=lambda result: bool(findings.list_failures(result)),
    )
    if (candidate := findings.find_candidate(bad_result)) is None:
        findings.notes.append(messages.format_passing_bad_versions(bad_result.counts.attempt_count))
        return
    findings.unconfirmed_failures.append(candidate)
    shrinker = Shrinker(runner, candidate.signature, bad_result.get_rate(candidate.signature))
    if shrinker.is_failing(bad_trial.baseline):
        findings.notes.append(messages.GOOD_VERSIONS_FAIL)
        return
    with contextlib.suppress(NotReproducedError):
        cause, control_trial = _find_first_bad_release(runner, shrinker, shrinker.shrink_trial(bad_trial))
        # The rerun command is shorter if the project's own versions of all other packages reproduce the failure.
        minimal_cause, minimal_control_trial = (
            Trial(state.legs[0]).add_conditions(
                {name: trial.leg.conditions[name] for name, _ in cause.conditions}
            )
            for trial in (cause, control_trial)
        )
        confirm_trial = partial(
            confirm_cause, runner, candidate.signature, expected_attempt_count=shrinker.attempt_count
        )
        findings.confirmation = (
            confirm_trial(minimal_cause, minimal_control_trial)[0] or confirm_trial(cause, control_trial)[0]
        )


def _find_first_bad_release(runner: TrialRunner, shrinker: Shrinker, cause: Trial) -> tuple[Trial, Trial]:
    """Return trials for the first bad and last good release if `cause` is one package; else `cause` and `cause.baseline`."""
    (name, bad_version), *other_conditions = cause.conditions
    if other_conditions or not name.startswith(PACKAGE_PREFIX):
        return cause, cause.baseline
    good_version = cause.base_leg.conditions[name]
    with runner.budget.pause_clock():
        releases = list_releases_between(name.removeprefix(PACKAGE_PREFIX), good_version, bad_version)
    while releases:
        middle_index = len(releases) // 2
        trial = cause.add_conditions({name: releases[middle_index]})
        error = runner.add_trials([trial])[0].error
        if isinstance(error, InfrastructureError):
            raise error
        if error:
            runner.log_progress(
                f"skipping {name}={releases.pop(middle_index)}, which cannot be installed with the other versions"
            )
        elif shrinker.is_failing(trial):
            bad_version, releases = releases[middle_index], releases[:middle_index]
        else:
            good_version, releases = releases[middle_index], releases[middle_index + 1 :]
    return cause.add_conditions({name: bad_version}), cause.add_conditions({name: good_version})

"""The text of a hunt's answer, notes, and lists of tried and untried trials."""

from collections import defaultdict
from collections.abc import Sequence

from repro.analysis.counts import AttemptCounts
from repro.analysis.statistics import compute_rate_interval, compute_upper_bound
from repro.hunt.confirmation import Confirmation
from repro.hunt.findings import Findings
from repro.hunt.trial import Trial
from repro.hunt.trial_runner import TrialResult, TrialRunner
from repro.model.conditions import SEED_CONDITIONS, Conditions
from repro.text import format_percent, format_truncated_list, pluralize

NO_PLATFORM = "No platform could run the test. Each row's note gives the reason."
FIRST_PHASE_INCOMPLETE = (
    "The hunt did not complete its first round of trials, so finding no failure is inconclusive. "
    "Rerun it with a larger --budget."
)
GOOD_VERSIONS_FAIL = "the --good versions: the test fails with the same signature there"
# The reasons why something was not tried.
BUDGET_EXPIRED = "the budget expired"
BASELINE_NOT_RUN = "the test was skipped or could not be run"
BASELINE_FAILS = "the test already fails with nothing added"
TEST_SKIPPED = "the test is skipped"
COLLECTION_FAILED = "collecting them failed or timed out"
FAILS_IN_CONTAINER = "the test does not pass there"

_MAX_LISTED_TESTS = 5
_MAX_LISTED_CHOICES = 20


def format_rate(failure_count: int, attempt_count: int) -> str:
    """Return a failure count with its confidence interval, such as "0/5 (under 45.1%)"."""
    if not attempt_count:
        return "no attempts"
    lower_bound, upper_bound = map(format_percent, compute_rate_interval(failure_count, attempt_count))
    return f"{failure_count}/{attempt_count} ({f'{lower_bound} to {upper_bound}' if failure_count else f'under {upper_bound}'})"


def format_trial(trial: Trial, test: str) -> str:
    """Return what `trial` adds, as a phrase that follows "the test fails"."""
    preceding_names = [
        "an earlier run of itself" if neighbor == test else neighbor for neighbor in trial.preceding_tests
    ]
    phrases = {
        "with": " and ".join(f"{name}={value}" for name, value in trial.conditions),
        "after": format_truncated_list(preceding_names, _MAX_LISTED_TESTS),
        "concurrently with": " and ".join(trial.concurrent_tests),
        "after importing": format_truncated_list(trial.collected_paths, _MAX_LISTED_TESTS),
    }
    return ", ".join(f"{prefix} {text}" for prefix, text in phrases.items() if text) or "with nothing added"


def format_selector(selector: str) -> str:
    """Return a name for the tests of a parent selector."""
    return f"the tests of {selector or 'the whole suite'}"


def format_ambiguous_target(tests: Sequence[str]) -> str:
    """Return the error for a selector that matches several tests."""
    choices = "".join(f"\n  {test}" for test in tests[:_MAX_LISTED_CHOICES])
    return f"a hunt takes one test, but the selection matches {len(tests)}; pass one id, such as:{choices}"


def format_cause(confirmation: Confirmation, test: str, includes_platform: bool) -> str:
    """Return the answer of a hunt that confirmed a cause."""
    treatment, control = confirmation.treatment.trial, confirmation.control.trial
    treatment_rate = format_rate(*confirmation.treatment.get_sample(confirmation.signature))
    control_rate = format_rate(*confirmation.control.get_sample(confirmation.signature))
    if not treatment.size:
        return f"The test fails on {treatment.base_leg}: {treatment_rate}, compared with {control_rate} on {control.base_leg}."
    is_same_platform = treatment.base_leg.platform == control.base_leg.platform
    location = f" on {treatment.base_leg}" if includes_platform and is_same_platform else ""
    if treatment.adds_only_seeds:
        return (
            f"The test fails{location} at random: {control_rate}. "
            f"It always fails {format_trial(treatment, test)}: {treatment_rate}."
        )
    return (
        f"The test fails{location} {format_trial(treatment, test)}: {treatment_rate}, "
        f"compared with {control_rate} {format_trial(control, test) if control.size else 'otherwise'}."
    )


def format_answer_without_cause(findings: Findings, runner: TrialRunner) -> str:
    """Return the answer of a hunt that confirmed no cause."""
    if result := next(iter(findings.failing_baselines.values()), None):
        counts, leg = result.counts, result.trial.base_leg
        failure_count = counts.count_failures(counts.signatures.keys() - findings.unmatched_signatures)
        rate = format_rate(failure_count, counts.attempt_count)
        if failure_count == counts.attempt_count:
            return f"The test fails every time on {leg} with nothing added: {rate}."
        return (
            f"The test fails at random on {leg}: {rate}. No seed reproduces the failure, "
            "and no condition or neighbor that was tried increases its rate."
        )
    if findings.unconfirmed_failures:
        return (
            f"No cause was confirmed. The test failed {format_trial(findings.unconfirmed_failures[-1].result.trial, runner.test)}, "
            "but too rarely to be conclusive. Rerun the hunt with a larger --budget."
        )
    if not runner.has_attempts:
        reasons = (reason for result in runner.results for reason in result.counts.reasons.values())
        return f"No attempt was counted, because {BASELINE_NOT_RUN}: {next(reasons, BUDGET_EXPIRED)}"
    qualifier = "that matches --like " if findings.signatures else ""
    return f"No failure {qualifier}was found in {runner.budget.elapsed_seconds:.0f} s."


def format_value_independent_failure(signature: str, neutral_conditions: Conditions) -> str:
    """Return the reason for ignoring a failure that a condition causes with any value."""
    settings = " and ".join(f"{name}={value}" for name, value in neutral_conditions.items())
    return f"ignored {signature}: it occurs with any value of {' and '.join(neutral_conditions)}, even {settings}"


def format_execution_mode_failure(signature: str) -> str:
    """Return the reason for ignoring a failure that the control check attributed to repro."""
    return f"ignored {signature}: it occurs only when repro forks attempts or runs them concurrently"


def format_passing_bad_versions(attempt_count: int) -> str:
    """Return the line for `--bad` versions with which the test did not fail."""
    return f"the --bad versions: {format_rate(0, attempt_count)} failed"


def format_blocking_neighbors(tests: Sequence[str]) -> str:
    """Return the untried line for neighbors after which the test never starts."""
    return f"running after {format_truncated_list(tests, _MAX_LISTED_TESTS)}: each of these tests crashes or times out before the target starts"


def format_possible_hang(trial: Trial, test: str) -> str:
    """Return the untried line for a trial whose attempt was canceled."""
    return (
        f"the test {format_trial(trial, test)} on {trial.base_leg}: an attempt was still running at the trial's "
        "time limit. It may hang; set --timeout to count that as a failure"
    )


def _format_upper_bound(groups: list[list[AttemptCounts]]) -> str:
    """Return the rate that every group of passing samples excludes, per attempt and per process start."""
    attempt_count = min(sum(counts.attempt_count for counts in samples) for samples in groups)
    # Several trials may be forked from one start.
    start_count = min(
        len({start_id for counts in samples for start_id in counts.counts_by_start})
        + sum(counts.start_count - len(counts.counts_by_start) for counts in samples)
        for samples in groups
    )
    text = f"{pluralize(attempt_count, 'passing attempt')}{' or more each' if len(groups) > 1 else ''}"
    text += f", so the failure rate is under {format_percent(compute_upper_bound(attempt_count))}"
    if start_count < attempt_count:
        text += f" (under {format_percent(compute_upper_bound(start_count))} per process start)"
    return text


def list_tried(results: list[TrialResult]) -> list[str]:
    """Return a line for each baseline, condition and neighbor type that was run without a failure."""
    failing_legs = {
        str(result.trial.base_leg)
        for result in results
        if result.counts.failure_count and not result.trial.size
    }
    passing_results = [
        result for result in results if result.counts.attempt_count and not result.counts.failure_count
    ]
    samples_by_leg = defaultdict[str, list[AttemptCounts]](list)
    samples_by_condition = defaultdict[str, dict[str, list[AttemptCounts]]](dict)
    for result in passing_results:
        if not result.trial.size and str(result.trial.base_leg) not in failing_legs:
            samples_by_leg[str(result.trial.base_leg)].append(result.counts)
        for name, value in result.trial.remove_conditions(*SEED_CONDITIONS).conditions:
            samples_by_condition[name].setdefault(value, []).append(result.counts)
    lines = [
        f"the test alone on {leg}: {_format_upper_bound([samples])}"
        for leg, samples in samples_by_leg.items()
    ]
    for name, samples_by_value in samples_by_condition.items():
        lines.append(
            f"{name}={', '.join(samples_by_value)}: {_format_upper_bound([*samples_by_value.values()])}"
        )
    for field, noun, relation in (
        ("preceding_tests", "test", "run before it"),
        ("concurrent_tests", "test", "run concurrently with it"),
        ("collected_paths", "file", "imported before it"),
    ):
        if neighbors := {neighbor for result in passing_results for neighbor in getattr(result.trial, field)}:
            lines.append(f"{pluralize(len(neighbors), noun)} {relation}")
    return lines

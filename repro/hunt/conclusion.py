"""Runs a hunt, from its options to its conclusion record."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from repro.engine.collection import CollectionResult, collect_tests, merge_collections
from repro.engine.row_registry import RowRegistry
from repro.engine.row_state import record_not_run
from repro.engine.session import RunSession
from repro.errors import UsageError
from repro.frameworks import detect_framework
from repro.frameworks.base import Framework
from repro.hunt import messages
from repro.hunt.confirmation import Confirmation
from repro.hunt.environments import TrialEnvironments
from repro.hunt.failure_matcher import FailureMatcher
from repro.hunt.findings import Findings
from repro.hunt.search import Search
from repro.hunt.state import HuntState
from repro.hunt.trial_runner import TrialRunner
from repro.hunt.versions import VersionSource
from repro.model.config import RunConfig
from repro.model.platform import HOST
from repro.model.records import Conclusion, Note, Row
from repro.text import format_shell_command


@dataclass(frozen=True)
class HuntOptions:
    """The values of `--like`, `--good` and `--bad`. `reference_failure` is an absolute file path or a message substring."""

    reference_failure: Path | str | None = None
    good_versions: VersionSource | None = None
    bad_versions: VersionSource | None = None


def run_hunt(session: RunSession, options: HuntOptions) -> None:
    """Search for the cause of the failure of the session's one test, and record a conclusion."""
    config, writer = session.config, session.writer
    matcher = (
        None if options.reference_failure is None else FailureMatcher(options.reference_failure, writer.path)
    )
    environments = [session.create_local_environment(config, leg, is_isolated=True) for leg in config.legs]
    collections = collect_tests(config, environments)
    test, selector, framework = _select_test(config, collections)
    registry = RowRegistry(config, writer)
    for collection in collections:
        if isinstance(error := collection.tests_by_selector[selector], Exception):
            environment = collection.environment
            index = registry.add_row(environment, environment.leg, test, config.neighbors, purpose="rate")
            record_not_run(writer, index, 1, str(error))
    if not (collections := [collection for collection in collections if collection.has_tests(selector)]):
        writer.add_record(Conclusion(messages.NO_PLATFORM))
        return
    runner = TrialRunner(
        session, TrialEnvironments(session, environments), test, framework, collections[0].neighbors
    )
    legs = [collection.environment.leg for collection in collections]
    state = HuntState(runner, Findings(framework, matcher), legs, options.good_versions, options.bad_versions)
    search = Search(state)
    search.run_strategies()
    if search.is_incomplete and runner.has_attempts and not state.findings.signatures:
        writer.add_record(Note(messages.FIRST_PHASE_INCOMPLETE, is_incomplete=True))
    writer.add_record(_build_conclusion(state, session))


def _select_test(config: RunConfig, collections: list[CollectionResult]) -> tuple[str, str, Framework]:
    """Return the test to hunt, the matching selector, and the test's framework."""
    selectors_by_test = merge_collections(config, collections)
    test, selector = next(iter(selectors_by_test.items()))
    framework = detect_framework(selector, config.suite)
    if len(selectors_by_test) == 1:
        return test, selector, framework
    # The cases of a parametrized function run together, as one test.
    function_ids = {framework.parse_test_id(test).function_id for test in selectors_by_test}
    if len(function_ids) > 1:
        raise UsageError(messages.format_ambiguous_target(list(selectors_by_test)))
    return function_ids.pop(), selector, framework


def _build_conclusion(state: HuntState, session: RunSession) -> Conclusion:
    findings, confirmation = state.findings, state.findings.confirmation
    failing_results = [*findings.failing_baselines.values()] or [
        candidate.result for candidate in findings.unconfirmed_failures[-1:]
    ]
    conclusion = Conclusion(
        messages.format_answer_without_cause(findings, state.runner),
        row_indexes=[result.row_index for result in failing_results],
        signatures=findings.signatures,
        unmatched_signatures=findings.unmatched_signatures,
        completed_trials=[*messages.list_tried(state.runner.results), *findings.notes],
        incomplete_trials=state.incomplete_trials,
    )
    if confirmation is None:
        return conclusion
    treatment, trial = confirmation.treatment, confirmation.treatment.trial
    includes_platform = len(state.legs) > 1 or trial.base_leg.platform != HOST
    return replace(
        conclusion,
        answer=messages.format_cause(confirmation, state.runner.test, includes_platform),
        cause=_build_cause(confirmation, session.writer.summary.rows[treatment.row_index].row),
        # A code change may only alter the random number sequence, so `verify` must also run the row without the seed.
        row_indexes=[
            treatment.row_index,
            *([confirmation.control.row_index] if trial.adds_only_seeds else []),
        ],
        search_seconds=findings.search_seconds,
    )


def _build_cause(confirmation: Confirmation, row: Row) -> dict[str, Any]:
    """Return the `cause` object of the run format and of `--json`."""
    trial = confirmation.treatment.trial
    samples = {
        key: {
            "failures": result.count_failures(confirmation.signature),
            "attempts": result.counts.attempt_count,
        }
        for key, result in (("with", confirmation.treatment), ("without", confirmation.control))
    }
    return {
        "platform": row.platform,
        "conditions": row.conditions,
        "before": row.preceding_tests,
        "beside": row.concurrent_tests,
        "collect": (os.path.commonpath(row.collected_paths).replace(os.sep, "/") or ".")
        if row.collected_paths
        else None,
        "command": format_shell_command(row.command),
        "kind": "chance" if trial.adds_only_seeds else "circumstances" if trial.size else "platform",
        "signature": confirmation.signature,
        **samples,
    }

"""Converts a ProcessResult into an attempt record, without side effects."""

from collections.abc import Mapping
from typing import NamedTuple

from repro.analysis.classification import Classification
from repro.engine.batch import WorkItemSpec
from repro.engine.cpu_allocation import estimate_cpu_count
from repro.engine.events import AttemptResult
from repro.frameworks import get_framework
from repro.model.conditions import SEED
from repro.model.process import ProcessResult, ProcessSpec, ReportedResult, ReportedStatus
from repro.model.records import Attempt

# For each collected case of a parametrized test: its index, and the number of cases.
CaseIndexes = Mapping[str, tuple[int, int]]


class AttemptContext(NamedTuple):
    """The execution mode and the seeds of an attempt."""

    is_serial: bool
    start_id: int | None = None
    is_forked: bool = False
    is_full_exit: bool = True
    seed: int | None = None
    # The seed conditions that replay the process start.
    start_seeds: Mapping[str, str] = {}


def parse_attempt_report(item: WorkItemSpec, spec: ProcessSpec, process: ProcessResult) -> ReportedResult:
    """Return the framework's reported result for `item.test`."""
    if (index := process.events.get("hung_neighbor_index")) is not None:
        return ReportedResult(
            ReportedStatus.NEIGHBOR_ENDED, running_tests=(item.neighbors.preceding_tests[index],)
        )
    return get_framework(item.framework_name).parse_result(item.test, spec, process)


def build_attempt_result(
    item: WorkItemSpec,
    process: ProcessResult,
    report: ReportedResult,
    classification: Classification,
    context: AttemptContext,
    case_indexes: CaseIndexes,
    is_environment_error: bool,
) -> AttemptResult:
    """Return the event for an attempt of `item` that has been classified."""
    result, effects = process.events.get("result", {}), process.events.get("effects")
    # Only a pytest process reports which neighbors it ran.
    executed_neighbors = (
        process.events["neighbors"]["executed_tests"] if "neighbors" in process.events else None
    )
    skipped_neighbors = (
        () if executed_neighbors is None else {*item.neighbors.preceding_tests} - {*executed_neighbors}
    )
    skipped_parts = (*sorted(skipped_neighbors), *result.get("skipped_subtests", ()))
    is_failure, failed_cases, case_count = classification.signature is not None, tuple[str, ...](), 0
    if is_failure:
        failed_cases = _get_failed_cases(process)
        _, case_count = case_indexes.get((*failed_cases, item.test)[0], (0, 0))
    attempt = Attempt(
        item.row_index,
        classification.outcome,
        round(process.duration, 4),
        item.role,
        start_id=context.start_id,
        is_forked=context.is_forked,
        is_full_exit=context.is_full_exit,
        is_serial=context.is_serial,
        seeds=_get_replay_seeds(item, process, context) if is_failure else {},
        signature=classification.signature,
        message=classification.message,
        running_tests=classification.running_tests,
        extra_failures=classification.extra_failures,
        failed_cases=failed_cases,
        skipped_parts=skipped_parts if is_failure else (),
        case_count=case_count,
    )
    cpu_utilization = (
        result.get("busy_cpu_count", 0) if result else process.cpu_seconds / max(process.duration, 0.005)
    )
    return AttemptResult(
        item.row_index,
        attempt,
        output=_format_failure_log(process, report) if is_failure else process.output,
        dump=process.dump,
        cpu_count=estimate_cpu_count(cpu_utilization),
        uses_shared_resource=effects is not None and effects["uses_shared_resource"],
        was_killed=process.timeout_seconds is not None,
        hang_stack=process.hang_stack,
        has_broken_report=report.status is ReportedStatus.BROKEN and not (is_failure or process.is_disk_full),
        is_outside_test=classification.is_outside_test,
        seed=context.seed,
        generator_states=result.get("generators", {}),
        is_hypothesis_seeded=result.get("hypothesis_seed_status") == "pinned",
        changed_state=effects["changed_state"] if effects else None,
        was_matched_by_index="renamed" in process.events,
        executed_neighbors=tuple(executed_neighbors or ()),
        skipped_parts=skipped_parts,
        is_environment_error=is_environment_error,
    )


def _get_failed_cases(process: ProcessResult) -> tuple[str, ...]:
    if "renamed" in process.events:
        return ()
    if "result" in process.events:
        return tuple(process.events["result"].get("failed_cases", ()))
    return (process.events["case"]["name"],) if "case" in process.events else ()


def _get_replay_seeds(item: WorkItemSpec, process: ProcessResult, context: AttemptContext) -> dict[str, str]:
    seeds, result = dict(context.start_seeds), process.events.get("result")
    # After a crash there is no result, so the use of the random generators is unknown.
    may_use_seed = not result or result.get("generators") or result.get("hypothesis_seed_status") == "seeded"
    if may_use_seed and context.seed is not None and item.seed is None:
        seeds[SEED] = str(context.seed)
    return seeds


def _format_failure_log(process: ProcessResult, report: ReportedResult) -> str:
    # The `--- ... ---` headings are part of the run format.
    if process.timeout_seconds is not None:
        exit_status = f"repro aborted it after {process.timeout_seconds:.3g} s, to get its stacks"
    else:
        exit_status = f"killed by {process.signal}" if process.signal else f"exit status {process.exit_code}"
    # A fork server prints the failure message, but other runners may write the message only to a report file.
    message = report.message if process.reports and not report.is_only_output else ""
    sections = {"from the report": message, "stacks": report.stacks or process.stacks}
    section_text = "".join(f"\n--- {title} ---\n{text.rstrip()}" for title, text in sections.items() if text)
    return f"{process.output.rstrip()}{section_text}\n\n--- {exit_status} ---\n"

"""Converts a run's summary to a command's result: its data and its exit code."""

from pathlib import Path

from repro.analysis.row_summary import RowSummary
from repro.analysis.statistics import compute_upper_bound
from repro.analysis.summary import FailureGroup, RunSummary
from repro.commands.base import TableResult
from repro.commands.result_data import GroupData, ResultData, RowData, build_rate_data
from repro.errors import ExitCode
from repro.model.records import FORMAT_VERSION, Conclusion, Outcome
from repro.store.run_reader import read_failure_text
from repro.text import format_shell_command

_VERDICT_EXIT_CODES = {"fixed": ExitCode.OK, "inconclusive": ExitCode.INCONCLUSIVE}


def summarize_run(
    summary: RunSummary, directory: Path | None, compares_architectures: bool = False
) -> TableResult:
    """Return the result of a run. Without `directory`, log paths are relative to the current directory."""
    groups = summary.get_failure_groups()
    data: ResultData = {
        "format": FORMAT_VERSION,
        "run": str(directory.absolute()) if directory else None,
        "started": summary.header.start_time,
        "complete": summary.is_complete,
        "retries": summary.header.retry_count,
        "rows": [_build_row_data(row, summary.header.retry_count) for row in summary.rows],
        "groups": [_build_group_data(group, summary) for group in groups],
        "cause": None,
        "notes": list(summary.notes),
        "fingerprints": [fingerprint.properties for fingerprint in summary.fingerprints],
    }
    if summary.conclusion:
        _add_conclusion(data, summary.conclusion)
    if compares_architectures:
        from repro.commands.comparison_result import compare_intel_with_arm

        data["architectures"] = compare_intel_with_arm(summary)
    return TableResult(
        ExitCode.INTERRUPTED if summary.was_interrupted else get_exit_code(summary),
        data,
        lambda index: read_failure_text(groups[index].example, directory or Path()),
        frozenset(
            note
            for row in summary.rows
            for note in set(row.notes) - set(row.get_notes(include_skipped=False))
        ),
    )


def get_exit_code(summary: RunSummary) -> ExitCode:
    """Return the exit code that the records of `summary` justify, ignoring an interruption."""
    if summary.has_input_error:
        return ExitCode.USAGE_ERROR
    if summary.conclusion is None:
        has_failed = any(row.counts.failure_count for row in summary.rows)
        lacks_evidence = summary.lacks_evidence
    elif summary.conclusion.verdict:
        return _VERDICT_EXIT_CODES.get(summary.conclusion.verdict, ExitCode.TESTS_FAILED)
    else:
        has_failed = bool(summary.conclusion.signatures)
        platforms = {row.row.platform for row in summary.rows}
        measured_platforms = {row.row.platform for row in summary.rows if row.counts.attempt_count}
        lacks_evidence = not platforms or platforms != measured_platforms or summary.has_missing_results
    return ExitCode.TESTS_FAILED if has_failed else ExitCode.INCONCLUSIVE if lacks_evidence else ExitCode.OK


def _add_conclusion(data: ResultData, conclusion: Conclusion) -> None:
    data["answer"] = conclusion.answer
    if conclusion.verdict:
        data["verdict"] = conclusion.verdict
    else:
        data |= {
            "cause": conclusion.cause,
            "tried": conclusion.completed_trials,
            "untried": conclusion.incomplete_trials,
            "unlike": conclusion.unmatched_signatures,
            "search_seconds": conclusion.search_seconds,
        }


def _build_row_data(row_summary: RowSummary, retry_count: int | None) -> RowData:
    row, counts, control_counts = row_summary.row, row_summary.counts, row_summary.control_counts
    has_only_passes = counts.attempt_count and not counts.failure_count
    data: RowData = {
        "test": row.test,
        "platform": row.platform,
        "system": row.system,
        "arch": row.arch,
        "execution": row.execution,
        "conditions": row.conditions,
        "before": row.preceding_tests,
        "beside": row.concurrent_tests,
        "collect": row.collected_paths,
        "purpose": row.purpose,
        **build_rate_data(counts.failure_count, counts.attempt_count),  # type: ignore[typeddict-item]
        "starts": counts.start_count,
        "forked": counts.forked_count,
        "outcomes": {outcome.value: counts.outcome_counts[outcome] for outcome in Outcome},
        "bound_per_start": compute_upper_bound(counts.start_count) if has_only_passes else None,
        "mean_seconds": counts.mean_duration if row.execution else None,
        "checks": {"attempts": control_counts.attempt_count, "failures": control_counts.failure_count},
        "set_aside": row_summary.discarded_count,
        "notes": row_summary.notes,
        "command": format_shell_command(row.command),
        "fingerprint": row.fingerprint_index,
    }
    if retry_count is not None:
        # The probability that the first attempt and every retry fail, if they are independent.
        data["red_despite_retries"] = data["rate"] and data["rate"] ** (retry_count + 1)
    return data


def _build_group_data(group: FailureGroup, summary: RunSummary) -> GroupData:
    example = group.example
    seed_arguments = (text for name, value in example.seeds.items() for text in ("-c", f"{name}={value}"))
    return {
        "signature": group.signature,
        "outcome": example.outcome,
        "count": group.count,
        "rows": list(group.counts_by_row),
        "counts": list(group.counts_by_row.values()),
        "message": example.message,
        "running": example.running_tests,
        "log": example.log_path,
        "dump": example.dump_path,
        "command": format_shell_command([*summary.rows[group.first_row_index].row.command, *seed_arguments]),
    }

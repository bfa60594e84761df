"""The last stage of `run`, `matrix`, `merge` and `report`: the history, Known Issue rules and --fail-on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from repro.analysis.summary import RunSummary
from repro.commands.base import CommandListener, IssueDraft, TableResult
from repro.commands.history_update import HistoryUpdater
from repro.commands.options import ResultOptions
from repro.commands.result_data import ResultData
from repro.commands.summary_result import get_exit_code, summarize_run
from repro.errors import ExitCode
from repro.model.known_issues import FailureText, KnownIssueRule
from repro.store.run_reader import read_failure_text, read_passing_output, read_run
from repro.store.run_writer import RunWriter
from repro.text import format_truncated_list


class ResultBuilder:
    """Builds the result of a command with ResultOptions. The constructor validates the options, so call it before the run."""

    def __init__(
        self, options: ResultOptions, root: Path, listener: CommandListener, shows_changes: bool = False
    ) -> None:
        self._options = options
        self._needs_trends = bool(shows_changes or options.fail_on or options.html or options.markdown)
        self.rules: list[KnownIssueRule] = []
        if options.rule_paths:
            from repro.parsers.known_issues import read_rules

            self.rules = read_rules(options.rule_paths)
        self.history = HistoryUpdater(options, root, listener)

    def finish_run(self, writer: RunWriter) -> TableResult:
        """Add the run that `writer` recorded to the history, and return its result."""
        summary = read_run(writer.path, self.rules) if self.rules else writer.summary
        if summary.end_record is not None:
            self.history.add_run(summary, writer.path)
        result = self.build_result(summary, writer.path)
        return replace(result, exit_code=ExitCode.INTERRUPTED) if summary.was_interrupted else result

    def build_result(
        self, summary: RunSummary, directory: Path | None, passing_output: str = ""
    ) -> TableResult:
        """Return the result of `summary`, whose runs are already in the history.

        `directory` is None for a summary of several inputs; `passing_output` is then the output of their passes.
        """
        history, exit_code = self.history, get_exit_code(summary)
        result = summarize_run(summary, directory, compares_architectures=bool(self._options.html))
        has_trends = self._needs_trends and history.run_ids and not history.has_failed
        if summary.lacks_evidence or summary.has_input_error:
            history.mark_incomplete()
        if has_trends:
            exit_code = self._compare_with_history(result.data, summary, exit_code)
        if history.has_failed and history.is_required:
            exit_code = ExitCode.USAGE_ERROR
        issue_drafts: Sequence[IssueDraft] = ()
        if self.rules or self._options.issues_directory:
            issue_drafts = self._apply_rules(result.data, summary, directory, passing_output)
        return replace(result, exit_code=exit_code, issue_drafts=issue_drafts)

    def _compare_with_history(self, data: ResultData, summary: RunSummary, exit_code: ExitCode) -> ExitCode:
        """Add trends and changes to `data`, and return `exit_code` as --fail-on modifies it."""
        from repro.commands.history_trends import add_trends, violates_fail_on

        fail_on = self._options.fail_on
        uncompared_tests = add_trends(data, summary, self.rules, self.history.run_ids, self.history.path)
        if uncompared_tests and fail_on in ("new", "worse"):
            data["notes"].append(
                f"--fail-on {fail_on} cannot classify the failures of {format_truncated_list(uncompared_tests)}: the "
                "history has a later run of them. Add results in chronological order, or use --fail-on any."
            )
        # In the history's first run every failure is new, which is not worth reporting.
        data["changes"] = [
            change for change in data["changes"] if fail_on == "new" or not change["is_first_run"]
        ]
        if exit_code == ExitCode.TESTS_FAILED and fail_on and not violates_fail_on(data["changes"], fail_on):
            return ExitCode.INCONCLUSIVE if summary.lacks_evidence or uncompared_tests else ExitCode.OK
        return exit_code

    def _apply_rules(
        self, data: ResultData, summary: RunSummary, directory: Path | None, passing_output: str
    ) -> list[IssueDraft]:
        """Add rule matches to `data`, and return the drafts for --issues."""
        from repro.commands.known_issues import FailureSamples, label_group

        issues_directory = self._options.issues_directory
        examples: list[list[FailureText]] = []
        for group, group_data in zip(summary.get_failure_groups(), data["groups"], strict=True):
            other_attempts = (attempt for attempt in group.samples if attempt is not group.example)
            attempts = [group.example, *(other_attempts if issues_directory else ())]
            test = summary.rows[group.first_row_index].row.test
            texts = [read_failure_text(attempt, directory or Path(), test) for attempt in attempts]
            # An attempt without a log has only its message, which is redundant if a logged attempt has it too.
            logged_messages = {text.message for text in texts if text.console}
            examples.append([text for text in texts if text.console or text.message not in logged_messages])
            if self.rules:
                label_group(group_data, group.known_issues, self.rules)
        samples = FailureSamples(
            data["groups"], examples, read_passing_output(directory) if directory else passing_output
        )
        if self.rules:
            data["rules"] = [samples.evaluate_rule(rule) for rule in self.rules]
        return samples.draft_issues(issues_directory) if issues_directory else []

"""`repro triage`: extracts the failures from CI logs, with the commands that reproduce them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from repro.analysis.signature import extract_first_lines
from repro.ci.logs.parsed_log import LogVerdict, parse_log
from repro.ci.logs.triage import TriagedFailure, TriageResult
from repro.ci.reports.test_ids import ModulePathIndex
from repro.commands.base import CommandListener, TableResult
from repro.commands.declarations import TriageOptions
from repro.commands.known_issues import FailureSamples, label_group
from repro.commands.result_data import GroupData, ResultData
from repro.errors import ExitCode
from repro.model.known_issues import FailureText, KnownIssueRule
from repro.model.records import FORMAT_VERSION
from repro.parsers.input_files import READ_ERRORS, InputFile, expand_inputs
from repro.parsers.known_issues import deduplicate_rules, read_rules
from repro.project.root import find_project_root
from repro.store.masking import SecretMasker, collect_secrets
from repro.store.passing_output import PassingOutput
from repro.text import format_shell_command

_LOG_SUFFIXES = (".log", ".txt", ".out")


@dataclass(frozen=True)
class LogTriageResult(TableResult):
    """The result of `repro triage`."""

    # The logs that were named on the command line, or that show a problem.
    notable_log_indexes: Sequence[int] = ()


def triage_logs(options: TriageOptions, listener: CommandListener) -> LogTriageResult:
    """Parse the logs, and return each one's verdict and failures."""
    rules, module_paths = read_rules(options.rule_paths), ModulePathIndex(options.cwd)
    masker = collect_secrets(find_project_root(options.cwd, options.cwd))
    data: ResultData = {"format": FORMAT_VERSION, "logs": [], "rows": [], "groups": [], "notes": []}
    examples, passing_output, verdicts, notable_log_indexes = [], PassingOutput(), set(), []
    for source in expand_inputs(options.log_paths, _LOG_SUFFIXES):
        if not isinstance(source, InputFile):
            data["notes"].append(str(source))
            continue
        try:
            triage = TriageResult(log := parse_log(source), module_paths)
            if rules := deduplicate_rules([*rules, *triage.parse_embedded_rules()]):
                triage.match_known_issues(rules)
        except READ_ERRORS as error:
            data["notes"].append(f"{source.name}: cannot be read: {error}")
            continue
        log_index = len(data["logs"])
        # A directory or archive also contains the logs of steps that run no test.
        if source.is_named or triage.verdict is not LogVerdict.NO_EVIDENCE:
            verdicts.add(triage.verdict)
            if source.is_named or triage.verdict is not LogVerdict.PASSED:
                notable_log_indexes.append(log_index)
        data["logs"].append(_mask_data(triage.to_json(), masker))
        for failure in triage.failures:
            data["groups"].append(_mask_data(_build_group_data(failure, log_index, rules), masker))
            examples.append([FailureText(*_mask_data(list(failure.texts), masker, is_output=True))])
        passing_output.add_output(str(log.tests.passing_output))
    if not data["logs"] and not data["notes"]:
        data["notes"].append(f"{', '.join(options.log_paths)} contains no log ({', '.join(_LOG_SUFFIXES)})")
    data["command"] = next((log["command"] for log in data["logs"] if log["command"]), None)
    samples = FailureSamples(data["groups"], examples, str(passing_output))
    if rules:
        data["rules"] = [samples.evaluate_rule(rule) for rule in rules]
    return LogTriageResult(
        ExitCode.USAGE_ERROR if data["notes"] else _get_exit_code(verdicts),
        data,
        lambda index: examples[index][0],
        issue_drafts=samples.draft_issues(options.issues_directory) if options.issues_directory else (),
        notable_log_indexes=notable_log_indexes,
    )


def _get_exit_code(verdicts: set[LogVerdict]) -> ExitCode:
    if LogVerdict.FAILED in verdicts:
        return ExitCode.TESTS_FAILED
    return ExitCode.OK if verdicts == {LogVerdict.PASSED} else ExitCode.INCONCLUSIVE


def _build_group_data(failure: TriagedFailure, log_index: int, rules: list[KnownIssueRule]) -> GroupData:
    group: GroupData = {
        "signature": failure.signature,
        "count": 1,
        "rows": [],
        "in_log": log_index,
        "line": failure.line_number,
        "message": extract_first_lines(failure.texts.message),
        "command": format_shell_command(failure.command) if failure.command else None,
    }
    if rules:
        label_group(group, dict.fromkeys(failure.known_issues or (None,), 1), rules)
    return group


def _mask_data(data: Any, masker: SecretMasker, is_output: bool = False) -> Any:
    """Return `data` with secrets masked. Ids must stay runnable, so only test output is searched for fragments."""
    if isinstance(data, dict):
        return {key: _mask_data(value, masker, key in ("message", "text")) for key, value in data.items()}
    if isinstance(data, list):
        return [_mask_data(item, masker, is_output) for item in data]
    return masker.mask_text(data) if is_output and isinstance(data, str) else masker.mask_identifiers(data)

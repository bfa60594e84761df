"""Prints the result of `repro triage`."""

import textwrap
from typing import Any

from repro.commands.option_spec import CommandOptions
from repro.commands.result_data import GroupData
from repro.commands.triage import LogTriageResult
from repro.reporters.console import TerminalConsole, create_result_console
from repro.reporters.formatting import format_rule_matches
from repro.reporters.terminal import MAX_GROUPS_SHOWN, print_rules
from repro.text import format_truncated_list

_MAX_PACKAGES_SHOWN = 12
_MAX_INDICATORS_SHOWN = 5
_INDICATOR_HEADINGS = {"failure": "Failure indicator", "incomplete": "Incomplete run or unattributed error"}
_CONCLUSIONS = {
    "failed": "The log shows a failure, but names no test to rerun.",
    "passed": "The log shows a passing run and no failure indicator.",
    "inconclusive": "Inconclusive: the run was canceled or truncated, or an error cannot be attributed to a test.",
    "no-evidence": "No evidence: the log shows neither a passing test run nor a failure. Pass the test step's complete log.",
}


def print_triage_result(result: LogTriageResult, options: CommandOptions) -> None:
    """Print each notable log, the Known Issue rules, and the inputs that could not be read."""
    console, data = create_result_console(options), result.data
    for index in result.notable_log_indexes:
        _print_log(
            console, data["logs"][index], [group for group in data["groups"] if group["in_log"] == index]
        )
        console.print_line()
    print_rules(console, data.get("rules", []))
    for note in data["notes"]:
        console.print_line(note)


def _print_log(console: TerminalConsole, log: dict[str, Any], groups: list[GroupData]) -> None:
    print_line = console.print_line
    labels_by_signature = {group["signature"]: format_rule_matches(group) for group in groups}

    def append_label(signature: str) -> str:
        """Return `signature` with its rule matches, which are shown only once."""
        return (
            f"{signature}: {labels_by_signature.pop(signature)}"
            if labels_by_signature.get(signature)
            else signature
        )

    print_line(log["log"], "bold")
    print_line(
        f"Platform: {log['platform'] or 'unknown'}" + (f", Python {log['python']}" if log["python"] else "")
    )
    if packages := [f"{name} {version}" for name, version in log["packages"].items()]:
        print_line(f"Packages: {format_truncated_list(packages, _MAX_PACKAGES_SHOWN)}")
    for process_exit in log["endings"]:
        exit_code = f"exit code {process_exit['code']}" if process_exit["code"] else ""
        print_line(
            f"Exit:     {', '.join(filter(None, (process_exit['name'], exit_code)))} (line {process_exit['line']})"
        )
    for failure in log["failed"][:MAX_GROUPS_SHOWN]:
        print_line(f"\nFailed (line {failure['line']}): {append_label(failure['test'])}", "bold")
        if failure["message"]:
            print_line(textwrap.indent(failure["message"], "   | "))
    if log["failed_count"] > MAX_GROUPS_SHOWN:
        print_line(
            f"\n{log['failed_count']:,} tests failed in total. The first {MAX_GROUPS_SHOWN} are shown, "
            f"and --json lists {len(log['failed']):,}."
        )
    for heading, tests in (
        ("Started but did not finish", log["unfinished"]),
        ("Running concurrently", log["together"]),
    ):
        if tests:
            print_line(f"\n{heading}:", "bold")
            print_line("\n".join(f"   {test}" for test in tests[:MAX_GROUPS_SHOWN]))
    for report in log["sanitizers"][:MAX_GROUPS_SHOWN]:
        print_line(f"\nSanitizer (line {report['line']}): {append_label(report['signature'])}", "bold")
        print_line(textwrap.indent(report["message"], "   | "))
    for stack in log["stacks"]:
        print_line(f"\n{stack['kind']} stack (line {stack['line']}), innermost frame first:", "bold")
        print_line("\n".join(f"   {frame}" for frame in stack["frames"]))
    failed_tests = {failure["test"] for failure in log["failed"]}
    remaining_labels = [
        f"{name}: {label}"
        for name, label in labels_by_signature.items()
        if label and name not in failed_tests
    ]
    for line in (*remaining_labels, *log["notes"]):
        print_line(f"\n{line}")
    if log["command"]:
        print_line(f"\nTo reproduce: {log['command']}", "bold")
    else:
        for indicator in log["signs"][:_MAX_INDICATORS_SHOWN]:
            print_line(
                f"{_INDICATOR_HEADINGS[indicator['kind']]} (line {indicator['line']}): {indicator['text']}"
            )
        print_line(f"\n{_CONCLUSIONS[log['verdict']]}")

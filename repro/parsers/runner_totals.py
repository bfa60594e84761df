"""Parses the summary lines in which test runners state how many tests passed, failed and were skipped."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

# What a wrapper puts before each line: a time, `12:` (ctest -V), `name>` (Nix), `#8 1.2` (BuildKit), `[INFO]`.
LINE_START = r"^\s*(?:\S*[\d>|\]:] +){0,3}"

_PYTEST_COUNT = (
    r"\d+(?:/\d+)? (?:(?:sub)?tests? )?(?:x?passed|x?failed|skipped|deselected|collected|errors?|warnings?)"
)
# For each runner, the lines that end a run. The counts are parsed from the matched text by _COUNT.
_SUMMARIES = (
    (
        "pytest",
        rf"(?:{LINE_START}|=+ )(?:no tests (?:ran|collected)|{_PYTEST_COUNT})(?: \(\d+ deselected\))?"
        r"(?:, \d+ [a-z]+(?: [a-z]+)?)* in [\d.]+(?:s| seconds)(?: \([\w:, ]+\))?(?: =+)?$",
    ),
    ("gtest", r"\[  (?:PASSED|FAILED)  \] \d+ tests?(?:\.|, listed below:)"),
    (
        "ctest",
        r"\b\d+% tests passed(?:, \d+ tests? failed)? out of \d+|No tests were found!!!",
    ),
    ("cargo", r"test result: \w+\. \d+ passed; \d+ failed; \d+ ignored"),
    ("nextest", r"Summary \[ *[\d.]+s\] \d+(?:/\d+)? tests? run: .*"),
    ("go", rf"{LINE_START}(?:ok\s+\S+\s+(?:[\d.]+s|\(cached\))(?:\s.*)?|\?\s+\S+\s+\[no test files\])$"),
    ("go", rf"{LINE_START}FAIL\s+\S+\s+(?:[\d.]+s|\[\w+ failed\])$|^testing: warning: no tests to run"),
    ("dotnet", r"(?:Passed|Failed|Skipped)! +- Failed: +\d+, Passed: +\d+, Skipped: +\d+"),
    ("dotnet", r"Test summary: total: \d+, failed: \d+, succeeded: \d+, skipped: \d+"),
    (
        "dotnet",
        r"Test Run (?:Successful|Failed|Aborted)\.|Test run summary: (?:Passed!|Failed!|Zero tests ran)",
    ),
    ("dotnet", r"No test matches the given testcase filter|No test is available in"),
    ("xunit", r"Total: +\d+, Errors: +\d+, Failed: +\d+, Skipped: +\d+|^ +\S+ +Total: 0$"),
    ("maven", r"Tests run: \d+, Failures: \d+, Errors: \d+, Skipped: \d+(?:, Flakes: \d+)?$"),
    (
        "maven",
        r"\] (?:No tests to run|Tests are skipped)\.$|No tests were executed!|No tests matching pattern",
    ),
    ("gradle", r"\b\d+ tests? completed, \d+ failed|No tests found for given includes"),
    ("jest", rf"{LINE_START}Tests:? +(?:\d+ \w+(?:, | \| ))*\d+ (?:total|\w+ \(\d+\))$"),
    ("jest", r"No test(?:s| files) found(?:, exiting with code \d|: |$)"),
    ("mocha", rf"{LINE_START}\d+ (?:passing \(\d+\w+\)|failing)$"),
    ("playwright", rf"{LINE_START}\d+ (?:passed \([\d.]+\w+\)|failed|flaky)$"),
    ("node", rf"{LINE_START}[#\u2139] (?:pass|fail|cancelled) +\d+$"),
    (
        "catch2",
        r"All tests passed \(\d+ assertions? in \d+ test cases?\)|^No tests ran$|test cases: +\d+ \|.*",
    ),
    ("bazel", r"Executed \d+ out of \d+ tests?: .*"),
    ("rspec", rf"{LINE_START}\d+ (?:examples?|specs?|tests?|runs?), (?:\d+ assertions?, )?\d+ failures?.*"),
    ("phpunit", r"^OK \(\d+ tests?, \d+ assertions?\)|^No tests executed!"),
)
_UNITTEST_COUNT = r"Ran (\d+) tests? in [\d.]+s$"
_UNITTEST_RESULT = rf"{LINE_START}(OK|FAILED|NO TESTS RAN)(?: \([a-zA-Z =\d,]+\))?$"
_FAILURE_LABELS = (
    r"fail|fails|failed|failing|failures?|errors?|errored|timed out|rerun|flaky|flakes|cancelled"
)
_LABELS_BY_CATEGORY = {
    "failed": rf"{_FAILURE_LABELS}|unexpected successes",
    "passed": r"pass|passes|passed|passing|succeeded|xfailed|xpassed|expected failures",
    "skipped": r"skipped|skips|ignored|pending",
    "total": r"total|tests run|test cases?|tests?|examples?|specs?|runs?",
}
_ANY_LABEL = "|".join(_LABELS_BY_CATEGORY.values())
_COUNT = re.compile(
    rf"(?i)\b(?P<label>{_ANY_LABEL})[:=] *(?P<value>\d{{1,12}})\b(?! (?:{_ANY_LABEL})\b(?![:=]))"
    rf"|\b(?P<count>\d{{1,12}}) (?:(?:sub)?tests? )?(?P<word>{_ANY_LABEL})\b(?![:=] *\d)"
)
# Any other runner's line with a non-zero count of failures.
_FAILURE_COUNT = rf"(?i:\b[1-9]\d* (?:tests? )?(?:{_FAILURE_LABELS})\b|\b(?:{_FAILURE_LABELS})[:=] *[1-9])"
# Matches every line for which TotalsParser.parse_line has an effect.
TOTALS_PATTERN = "|".join(
    (*(pattern for _, pattern in _SUMMARIES), _UNITTEST_COUNT, _UNITTEST_RESULT, _FAILURE_COUNT)
)


class Totals(NamedTuple):
    """A runner's summary. If the summary states a result without a number, the corresponding count is 1."""

    runner: str
    passed_count: int = 0
    failed_count: int = 0
    skipped_count: int = 0
    # The runner printed an earlier result instead of running the tests.
    is_cached: bool = False


class TotalsParser:
    """Parses summary lines. The parser is stateful, because unittest's summary has two lines."""

    def __init__(self) -> None:
        self._unittest_count: int | None = None

    def parse_line(self, line: str) -> Totals | None:
        """Return the totals that `line` states, or None if `line` does not complete a summary."""
        if match := re.search(_UNITTEST_COUNT, line):
            self._unittest_count = int(match[1][:12])
            return None
        if match := re.search(_UNITTEST_RESULT, line):
            return self._parse_unittest_result(match)
        for runner, pattern in _SUMMARIES:
            if match := re.search(pattern, line):
                return _parse_summary(runner, match[0].strip())
        counts = _parse_counts(line)
        if counts["failed"] and counts.keys() & {"passed", "total"} and _has_adjacent_counts(line):
            return Totals("unknown", counts["passed"], counts["failed"], counts["skipped"])
        return None

    def _parse_unittest_result(self, match: re.Match[str]) -> Totals | None:
        test_count, self._unittest_count = self._unittest_count, None
        counts = _parse_counts(match[0])
        if match[1] == "FAILED" and (counts["failed"] or test_count is not None):
            return Totals("unittest", failed_count=max(1, counts["failed"]))
        if test_count is None:
            return None
        # A skipped class or subtest is counted in `skipped` but not in the total, so both counts can be equal
        # although tests passed. In that case `passed_count` is 0.
        return Totals(
            "unittest", passed_count=max(0, test_count - counts["skipped"]), skipped_count=counts["skipped"]
        )


def _parse_counts(text: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for match in _COUNT.finditer(text):
        count_label = (match["label"] or match["word"]).lower()
        category = next(
            (name for name, pattern in _LABELS_BY_CATEGORY.items() if re.fullmatch(pattern, count_label)),
            "total",
        )
        counts[category] += int(match["value"] or match["count"])
    return counts


def _has_adjacent_counts(line: str) -> bool:
    """Return whether two counts in `line` are separated by at most one word."""
    separators = [
        line[previous_match.end() : next_match.start()]
        for previous_match, next_match in pairwise(_COUNT.finditer(line))
    ]
    return any(len(re.findall(r"[A-Za-z]+", separator)) <= 1 for separator in separators)


def _parse_summary(runner: str, text: str) -> Totals:
    numbers = [int(digits[:12]) for digits in re.findall(r"\d+", text)]
    counts = _parse_counts(text)
    if runner == "go":
        if re.search(r"\[no test|no tests to run", text):
            return Totals(runner)
        has_failed = bool(re.match(rf"{LINE_START}FAIL", text))
        return Totals(runner, int(not has_failed), int(has_failed), is_cached="(cached)" in text)
    if runner == "gtest":
        return (
            Totals(runner, passed_count=numbers[0])
            if "PASSED" in text
            else Totals(runner, failed_count=numbers[0])
        )
    if runner == "ctest":
        total_count = numbers[-1] if "%" in text else 0
        return Totals(runner, total_count - counts["failed"], counts["failed"])
    if runner == "node":
        return (
            Totals(runner, passed_count=numbers[-1])
            if "pass" in text
            else Totals(runner, failed_count=numbers[-1])
        )
    if runner == "dotnet" and not numbers:
        has_failed = "Failed" in text or "Aborted" in text
        return Totals(runner, int("Successful" in text or "Passed" in text), int(has_failed))
    if runner == "pytest" and "collected" in text:
        return Totals(runner, failed_count=counts["failed"])
    if runner in ("pytest", "nextest", "bazel"):
        passed_count = counts["passed"]
    else:
        passed_count = counts.get("passed", max(0, counts["total"] - counts["failed"] - counts["skipped"]))
    is_cached = runner == "bazel" and not numbers[0] and passed_count > 0
    return Totals(runner, passed_count, counts["failed"], counts["skipped"], is_cached)

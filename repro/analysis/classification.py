"""Determines an attempt's outcome and failure signature.

The history and `verify` compare signatures with stored signatures, so the signature text must not change.
"""

import re
from typing import NamedTuple

from repro.analysis import signature
from repro.model.process import ProcessResult, ReportedResult, ReportedStatus
from repro.model.records import Outcome
from repro.parsers import sanitizers
from repro.parsers.exit_status import MISSING_DLL, get_crash_name
from repro.parsers.gtest_output import find_unfinished_tests
from repro.parsers.stacks import find_top_frame, summarize_stacks


class Classification(NamedTuple):
    """An attempt's outcome, with the signature and message of a failure."""

    outcome: Outcome
    signature: str | None = None
    message: str = ""
    # The failure occurred before or after the test, in code that only a full-exit attempt runs.
    is_outside_test: bool = False
    # The tests that had started and not finished.
    running_tests: tuple[str, ...] = ()
    # The signature and message of each additional sanitizer report.
    extra_failures: tuple[tuple[str, str], ...] = ()


_PASSED = Classification(Outcome.PASSED)
# The last alternative is GoogleTest's message.
_OUT_OF_MEMORY = re.compile(
    r"([\w.]+\.)?(_?(Array)?MemoryError|OutOfMemory(Error|Exception))\b"
    r'|(unknown file.*\n)?C\+\+ exception with description "(std::bad_alloc|bad allocation)"'
)
_WINDOWS_FAULT = "Windows fatal exception: access violation"
_SANITIZER_SUMMARY = re.compile(r"SUMMARY: \w+Sanitizer: ")
_SANITIZER_REMEDY = "On Linux, `repro doctor` checks vm.mmap_rnd_bits, which is the usual cause."
_TEST_STARTED = re.compile(r"\[ RUN {6}\]|Fatal Python error")
_SHELL_SEGFAULT = re.compile(r"(.*Segmentation fault.*)?")
_MAX_HANG_THREADS = 6
_PHASE_DESCRIPTIONS = {
    ReportedStatus.NOT_STARTED: signature.BEFORE_TEST,
    ReportedStatus.UNFINISHED: "in mid-test",
    ReportedStatus.PASSED: "after the test passed",
    ReportedStatus.SKIPPED: "after the test was skipped",
}


def classify_attempt(result: ProcessResult, report: ReportedResult) -> Classification:
    """Return the outcome. A pass needs exit code 0 within the timeout, a passing report, and no sanitizer report."""
    classification = _classify_with_sanitizers(result, report)
    if result.is_disk_full and classification.outcome not in (Outcome.PASSED, Outcome.SKIPPED):
        return Classification(Outcome.NOT_RUN, message="the disk is full; free some space and rerun")
    return classification


def _classify_with_sanitizers(result: ProcessResult, report: ReportedResult) -> Classification:
    classification = _classify_by_exit_status(result, report)
    is_failure = classification.outcome not in (Outcome.PASSED, Outcome.SKIPPED)
    if is_failure and (startup_error := _find_sanitizer_startup_error(result, report)):
        return Classification(
            Outcome.NOT_RUN, message=f"the sanitizer cannot run here: {startup_error}. {_SANITIZER_REMEDY}"
        )
    if report.status is ReportedStatus.RUNNER_ERROR:
        return Classification(Outcome.NOT_RUN, message=report.message)
    if report.status is ReportedStatus.NEIGHBOR_ENDED:
        action = "hung" if result.timeout_seconds else "ended"
        message = f"the process {action} in {', '.join(report.running_tests)}, before the test began"
        return Classification(Outcome.NOT_RUN, message=message, running_tests=report.running_tests)
    # Without a runtime, a report can only come from a program that was built and deleted during the attempt.
    if result.sanitizer_runtime == "absent" and not (is_failure and _SANITIZER_SUMMARY.search(result.output)):
        return classification
    sanitizer_reports = sanitizers.parse_sanitizer_reports(result.output)
    if classification.outcome is Outcome.TIMED_OUT:
        # repro itself sends the SIGABRT that ends a hang.
        sanitizer_reports = [
            sanitizer_report for sanitizer_report in sanitizer_reports if not sanitizer_report.is_crash
        ]
    if not sanitizer_reports:
        return classification
    crash_report = next(
        (sanitizer_report for sanitizer_report in sanitizer_reports if sanitizer_report.is_crash), None
    )
    # A sanitizer terminates the process with an exit code or SIGABRT.
    has_other_cause = (
        classification.outcome is Outcome.TIMED_OUT
        or report.status is ReportedStatus.FAILED
        or result.signal not in (None, "SIGABRT")
    )
    if crash_report or not has_other_cause:
        primary_report = crash_report or sanitizer_reports[0]
        outcome = Outcome.CRASHED if crash_report else Outcome.FAILED
        classification = classification._replace(
            outcome=outcome, signature=primary_report.signature, message=primary_report.message
        )
    return classification._replace(
        extra_failures=tuple(
            (sanitizer_report.signature, sanitizer_report.message)
            for sanitizer_report in sanitizer_reports
            if sanitizer_report.signature != classification.signature
        ),
    )


def _find_sanitizer_startup_error(result: ProcessResult, report: ReportedResult) -> str | None:
    output = result.output
    # With a FAILED report the sanitizer started in the test process, so the error comes from a child process.
    has_test_started = report.status is not ReportedStatus.FAILED and (
        "started" in result.events or bool(_TEST_STARTED.search(output))
    )
    if startup_error := sanitizers.find_startup_error(output, has_test_started):
        return startup_error
    # A runtime that has started reports every SIGSEGV, so an unreported SIGSEGV occurred during startup.
    is_segfault = result.signal == "SIGSEGV" or result.exit_code == 139
    is_silent_segfault = (is_segfault and bool(_SHELL_SEGFAULT.fullmatch(output.strip()))) or (
        report.status is ReportedStatus.CRASHED and report.type == "SIGSEGV" and "Sanitizer" not in output
    )
    if result.sanitizer_runtime == "program" and is_silent_segfault and not has_test_started:
        return "SIGSEGV before its runtime started"
    return None


def _classify_by_exit_status(result: ProcessResult, report: ReportedResult) -> Classification:
    status, exit_code = report.status, result.exit_code
    if result.timeout_seconds is not None and _WINDOWS_FAULT in result.output:
        # If several threads fault at once, the process may hang instead of exiting.
        return _classify_abnormal_exit(Outcome.CRASHED, "STATUS_ACCESS_VIOLATION", result, report)
    if result.timeout_seconds is not None or status is ReportedStatus.TIMED_OUT:
        return _classify_abnormal_exit(Outcome.TIMED_OUT, "timed out", result, report)
    if result.is_out_of_memory:
        return Classification(
            Outcome.CRASHED,
            signature.OUT_OF_MEMORY,
            "The kernel killed the process because it ran out of memory.",
            running_tests=report.running_tests,
        )
    if exit_code and exit_code & 0xFFFFFFFF == MISSING_DLL:
        return Classification(
            Outcome.NOT_RUN,
            message="the program cannot load a DLL (STATUS_DLL_NOT_FOUND); add its directory to the PATH",
        )
    crash_name = result.signal or (get_crash_name(exit_code, result.output) if exit_code else None)
    if crash_name or status is ReportedStatus.CRASHED:
        return _classify_abnormal_exit(
            Outcome.CRASHED, crash_name or report.type or "a crash", result, report
        )
    if status is ReportedStatus.FAILED:
        return classify_reported_failure(report)
    if status in (ReportedStatus.NOT_STARTED, ReportedStatus.UNFINISHED):
        return _classify_abnormal_exit(Outcome.CRASHED, f"exit status {exit_code}", result, report)
    if status is ReportedStatus.BROKEN and (exit_code == 0 or report.expected_exit_code):
        return Classification(Outcome.NOT_RUN, message=report.message)
    if exit_code not in (0, report.expected_exit_code):
        heading = f"exit status {exit_code} {_PHASE_DESCRIPTIONS.get(status, '')}".strip()
        output = result.output
        failure_signature = (
            heading if status in _PHASE_DESCRIPTIONS else signature.build_output_signature(heading, output)
        )
        return Classification(
            Outcome.FAILED,
            failure_signature,
            signature.extract_error_lines(output),
            is_outside_test=status in _PHASE_DESCRIPTIONS,
        )
    if status is ReportedStatus.SKIPPED:
        return Classification(Outcome.SKIPPED, message=signature.extract_first_lines(report.message))
    if status is ReportedStatus.ABSENT:
        return Classification(
            Outcome.NOT_RUN,
            message="the runner exited without running the test; check the test id and --runner-args",
        )
    return _PASSED


def classify_reported_failure(report: ReportedResult) -> Classification:
    """Return the classification of a failure that the test framework reported."""
    if report.is_only_output:
        message = signature.extract_error_lines(report.message)
        failure_signature = signature.build_output_signature("failure", report.message)
    else:
        message = signature.extract_first_lines(report.message)
        failure_signature = signature.build_report_signature(report)
    is_out_of_memory = report.is_out_of_memory or _OUT_OF_MEMORY.match(report.type or message)
    return Classification(
        Outcome.CRASHED if is_out_of_memory else Outcome.FAILED,
        failure_signature,
        message,
        report.is_import_failure,
    )


def _classify_abnormal_exit(
    outcome: Outcome, cause: str, result: ProcessResult, report: ReportedResult
) -> Classification:
    stacks = report.stacks or result.stacks
    if result.timeout_seconds is not None:
        summary = f"Still running after {result.timeout_seconds:.3g} s; see the log for its stacks."
    else:
        summary = report.message or signature.extract_error_lines(result.output)
    frames = summarize_stacks(stacks, _MAX_HANG_THREADS if outcome is Outcome.TIMED_OUT else 1)
    message = "\n".join([*summary.splitlines()[-2:], frames]) if frames else summary
    if cause.startswith("STATUS_") and len(report.running_tests) > 1 and not stacks:
        # Threads that fault concurrently interleave their Python stacks, so any frame may come first.
        failure_signature = f"{cause} while tests ran side by side"
    elif frame := find_top_frame(result.output, stacks):
        failure_signature = f"{cause} in {frame}"
    else:
        failure_signature = f"{cause} {_PHASE_DESCRIPTIONS.get(report.status, '')}".strip()
    running_tests = report.running_tests or find_unfinished_tests(result.output)
    return Classification(
        outcome,
        failure_signature,
        message,
        report.status in _PHASE_DESCRIPTIONS and report.status is not ReportedStatus.UNFINISHED,
        running_tests,
    )

"""Finds crashes in a log: exit codes, sanitizer reports and stack traces."""

import re
from dataclasses import dataclass, field
from functools import partial

from repro.ci.logs.scanner import LogScanner
from repro.parsers import sanitizers
from repro.parsers.exit_status import get_crash_name
from repro.parsers.stacks import is_project_python_file, list_project_functions

# VSTest reports a host crash regardless of what terminated the test host.
HOST_CRASHED = "the test host crashed"
_MAX_STORED_ITEMS = 20
_MAX_REPORT_LINES, _MAX_FRAMES, _MAX_TOP_FRAMES = 200, 300, 6
_EXIT_CODE_PATTERN = r"(?i)\b(?:\w*exitcode[ :=]|exit code|exit status|exited with(?: non-zero)?(?: exit)?(?: code| status)?|return code)[ :='\"]*(?P<code>0x[0-9a-f]{1,8}\b|-?\d{1,10}\b)"
_CRASH_PATTERNS = {
    r"Segmentation fault|\*\*\*Exception: SegFault|\(SEGFAULT\)|(signal:?|by|with) SIGSEGV|EXC_BAD_ACCESS": "SIGSEGV",
    r"Aborted +\(core dumped\)|(^|\d |: |\.|\()Aborted\)?$|Abort trap: 6|Subprocess aborted|(signal:?|by|with) SIGABRT": "SIGABRT",
    r"Bus error|(signal:?|by|with) SIGBUS": "SIGBUS",
    r"Illegal instruction|(signal:?|by|with) SIGILL": "SIGILL",
    r"fatal exception: access violation|System\.AccessViolationException": "STATUS_ACCESS_VIOLATION",
    r"\d+ Killed\b|^Killed$|Out of memory: Kill": "SIGKILL",
    r"Test host process crashed|host process exited unexpectedly": HOST_CRASHED,
    r"has exceeded the maximum execution time|ran longer than the maximum time|^Timeout \(\d|\+ Timeout \+|specified inactivity time": "timed out",
}
# The pattern of one frame, for each stack format.
_FRAMES = {
    "gdb": r"^\s*(?:\d+: )?#\d+ +(?:0x[0-9a-f]+ +(?:in )?\S|\S+ \(.*\) (?:at|from) )",
    "WinDbg": r"^[\s*]*[0-9a-f]{2,3} (?:[0-9a-f`]{8,17} +)*(?P<module>[\w.]+)!(?P<function>\S.*)",
    ".NET": r"(?:^|\s)at (?P<function>[\w`]+\.[^\s(]+)\(",
    "Python": r'^\s*File "(?P<path>.+)", line \d+,? in (?P<function>\S+)',
}
_FRAME_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _FRAMES.items()}
_SYSTEM_MODULE = re.compile(
    r"ntdll|kernel|ucrtbase|vcomp|vcruntime|msvc|(core)?clr|mscorlib|xunit|system|python\d", re.IGNORECASE
)
_RUNTIME_NAMESPACE = re.compile(r"(System|Xunit|NUnit|Microsoft\.(VisualStudio|Testing))\.")


@dataclass
class StackTrace:
    """The frames of one thread, starting at line `line_number` of the log."""

    kind: str
    line_number: int
    frames: list[re.Match[str]] = field(default_factory=list)
    # A traceback ends with its innermost frame; a faulthandler dump starts with the innermost frame.
    is_reversed: bool = False
    # faulthandler labels the crashed thread "Current thread".
    is_crashed_thread: bool = False

    def list_functions(self) -> list[str]:
        """Return the project's functions, innermost first."""
        frames = self.frames[::-1] if self.is_reversed else self.frames
        if self.kind == "gdb":
            return list_project_functions(frame.string for frame in frames)
        if self.kind == "Python":
            paths = ((frame["path"].replace("\\", "/"), frame["function"]) for frame in frames)
            return [f"{path}::{function}" for path, function in paths if is_project_python_file(path)]
        project_frames = (
            frame for frame in frames if not _SYSTEM_MODULE.match(frame.groupdict().get("module") or "")
        )
        names = (re.sub(r"\+0x.*|<.*>|\(.*", "", frame["function"]) for frame in project_frames)
        return [name for name in names if not _RUNTIME_NAMESPACE.match(name)]

    def list_top_frames(self) -> list[str]:
        """Return the innermost distinct project functions, formatted for display."""
        names = (
            re.sub(r".*/(.*)::(.*)", r"\2 (\1)", name) if self.kind == "Python" else name
            for name in self.list_functions()
        )
        return list(dict.fromkeys(names))[:_MAX_TOP_FRAMES]


@dataclass(frozen=True)
class ProcessExit:
    """A non-zero exit code or a crash. `name` is the signal or NTSTATUS name of a crash, else None."""

    name: str | None
    exit_code: int | None
    line_number: int
    text: str


class LogCrashParser:
    """Collects the abnormal exits, sanitizer reports and stack traces of a log."""

    def __init__(self, scanner: LogScanner) -> None:
        self.exits: dict[object, ProcessExit] = {}
        self._scanner = scanner
        self._report_lines: dict[int, list[str]] = {}
        self._stacks: list[StackTrace] = []
        self._stack_heading = ""
        scanner.add_handler(_EXIT_CODE_PATTERN, self._handle_exit_code)
        scanner.add_handler(r"Windows fatal exception: code (?P<code>0x[0-9a-f]{8})", self._handle_exit_code)
        for pattern, crash_name in _CRASH_PATTERNS.items():
            scanner.add_handler(pattern, partial(self._record_exit, crash_name, None))
        scanner.add_handler(
            r"(ERROR|WARNING): \w+Sanitizer: |:\d+: runtime error: ", self._handle_sanitizer_report
        )
        scanner.add_handler(
            r"most recent call (first|last)", lambda match: setattr(self, "_stack_heading", match.string)
        )
        for kind, pattern in _FRAMES.items():
            scanner.add_handler(pattern, partial(self._handle_frame, kind))

    def _handle_exit_code(self, match: re.Match[str]) -> None:
        exit_code = int(match["code"], 16 if "x" in match["code"].lower() else 10)
        # Python reports a child's signal as a negative exit code.
        crash_name = get_crash_name(128 - exit_code if -32 < exit_code < 0 else exit_code)
        if exit_code:
            self._record_exit(crash_name, exit_code, match)

    def _record_exit(self, crash_name: str | None, exit_code: int | None, match: re.Match[str]) -> None:
        previous_exit = self.exits.get(crash_name or exit_code)
        if (previous_exit is None and (crash_name or len(self.exits) < _MAX_STORED_ITEMS)) or (
            previous_exit and exit_code and previous_exit.exit_code is None
        ):
            self.exits[crash_name or exit_code] = ProcessExit(
                crash_name, exit_code, self._scanner.line_number, match.string.strip()[:300]
            )

    def discard_failures_from(self, start_line_number: int) -> None:
        """Discard the exits and stacks from `start_line_number` on. Sanitizer reports always count as failures."""
        if self.exits:
            self.exits = {
                key: process_exit
                for key, process_exit in self.exits.items()
                if process_exit.line_number < start_line_number
            }
        while self._stacks and self._stacks[-1].line_number >= start_line_number:
            self._stacks.pop()

    def _handle_sanitizer_report(self, match: re.Match[str]) -> None:
        lines = [match.string]
        if len(self._report_lines) < 5 * _MAX_STORED_ITEMS:
            self._report_lines[self._scanner.line_number] = lines

        def consume_line(line: str) -> bool:
            lines.append(line)
            is_frameless = "runtime error" in lines[0] and not line.lstrip().startswith("#")
            return "SUMMARY: " not in line and len(lines) < _MAX_REPORT_LINES and not is_frameless

        self._scanner.set_consumer("sanitizer", consume_line)

    @property
    def sanitizers(self) -> list[tuple[int, sanitizers.SanitizerReport]]:
        """The distinct sanitizer reports, each with its line number."""
        reports: dict[str, tuple[int, sanitizers.SanitizerReport]] = {}
        for line_number, lines in self._report_lines.items():
            for report in sanitizers.parse_sanitizer_reports("\n".join(lines)):
                reports.setdefault(report.signature, (line_number, report))
        return list(reports.values())

    def _handle_frame(self, kind: str, match: re.Match[str]) -> None:
        if self._scanner.has_consumer("sanitizer") or self._scanner.has_consumer("stack"):
            return
        stack = StackTrace(
            kind,
            self._scanner.line_number,
            [match],
            "call last" in self._stack_heading,
            "Current thread" in self._stack_heading,
        )
        # Retain the first and last stacks: a CI log ends with the crash, and a bug report starts with the crash.
        del self._stacks[_MAX_STORED_ITEMS:-_MAX_STORED_ITEMS]
        self._stacks.append(stack)
        self._stack_heading = ""

        def consume_line(line: str) -> bool:
            frame = _FRAME_PATTERNS[kind].search(line)
            if frame and kind == "gdb" and re.search(r"#0 ", line):
                return False
            if frame and len(stack.frames) < _MAX_FRAMES:
                stack.frames.append(frame)
            # A traceback quotes source lines, and .NET marks where an exception was thrown again.
            return bool(frame) or (kind == "Python" and line.startswith("    ")) or "--- End of" in line

        self._scanner.set_consumer("stack", consume_line)

    @property
    def stacks(self) -> list[StackTrace]:
        """The distinct stack traces that have a project frame, the crashed thread first."""
        stacks_by_frames = {
            tuple(stack.list_top_frames()): stack
            for stack in reversed(self._stacks)
            if stack.list_top_frames()
        }
        return sorted(
            stacks_by_frames.values(),
            key=lambda stack: (not stack.is_crashed_thread, stack.is_reversed, stack.line_number),
        )

    def list_crash_functions(self) -> list[str]:
        """Return the project's functions in all stacks except tracebacks, the crashed thread's first."""
        stacks = sorted(self._stacks, key=lambda stack: not stack.is_crashed_thread)
        return [name for stack in stacks if not stack.is_reversed for name in stack.list_functions()]

"""Parses the JSON report that the .NET runtime's createdump writes when a process crashes or is aborted."""

import json
import re
from dataclasses import dataclass
from typing import Any

# createdump identifies signals by Mach exception codes.
_SIGNALS = {
    "0x20000000": "SIGSEGV",
    "0x30000000": "SIGABRT",
    "0x50000000": "SIGILL",
    "0x60000000": "SIGBUS",
    "0x70000000": "SIGFPE",
}
_RUNNER_NAMESPACE = re.compile(
    r"System\.|Microsoft\.(VisualStudio|Test|Win32|DotNet)|Interop|Xunit\.|NUnit\."
)
_RUNTIME_MODULE = re.compile(r"lib(coreclr|clr|host|System\.|c\.|stdc|gcc|pthread)|dotnet$")


@dataclass(frozen=True)
class CrashReport:
    """The cause and stacks of one crashed .NET process."""

    cause: str | None
    # In gdb's format, with the crashed or hung thread first.
    stacks: str
    # Whether the process is VSTest's test host, not another VSTest process or a child of the test.
    is_test_host: bool
    # Whether `cause` is an exception with only VSTest's and the runtime's code on the stack.
    is_vstest_error: bool


def parse_crash_report(content: bytes, test: str) -> CrashReport | None:
    """Return the report in `content`, or None if `content` is truncated. `test` identifies the thread of a hang."""
    try:
        report = json.loads(content)
        threads = report["payload"]["threads"]
    except (ValueError, LookupError):
        return None
    crashed_thread: dict[str, Any] = next(
        (thread for thread in threads if thread.get("crashed") == "true"), {}
    )
    # In a hang, an arbitrary thread receives repro's signal.
    signal = _SIGNALS.get(report.get("parameters", {}).get("ExceptionType"))
    is_abort = signal == "SIGABRT" and "managed_exception_type" not in crashed_thread
    threads.sort(key=lambda thread: (not (is_abort and test in str(thread)), thread is not crashed_thread))
    stacks = "".join(
        f"Thread {thread.get('native_thread_id')}:\n"
        + "".join(
            f"#{index} {frame}\n"
            for index, frame in enumerate(filter(None, map(_format_frame, thread["stack_frames"])))
        )
        for thread in threads
    )
    cause = crashed_thread.get("managed_exception_type") or signal
    is_test_host = "TestPlatform" in stacks and not re.search(
        r"TestPlatform\.(CommandLine|DataCollector)\.", stacks
    )
    method_names = [
        frame["method_name"] for frame in crashed_thread.get("stack_frames", ()) if frame.get("method_name")
    ]
    vstest_frame_flags = {
        "TestPlatform." in name for name in method_names if not name.startswith(("System.", "Interop"))
    }
    return CrashReport(
        cause,
        stacks,
        is_test_host,
        "managed_exception_type" in crashed_thread and vstest_frame_flags == {True},
    )


def _format_frame(frame: dict[str, Any]) -> str | None:
    name, module = (
        frame.get("method_name") or frame.get("unmanaged_name"),
        frame.get("filename") or frame.get("native_module"),
    )
    if not module:
        return None
    if _RUNTIME_MODULE.match(module) or _RUNNER_NAMESPACE.match(name or ""):
        # Parentheses prevent the frame from being attributed to the project.
        return f"({name or '??'} from {module})"
    return f"{name or module} () from {module}"

"""Recognizes the exit codes that indicate a crash."""

MISSING_DLL = 0xC0000135
_NTSTATUS = {
    0x80000003: "STATUS_BREAKPOINT",
    0xC0000005: "STATUS_ACCESS_VIOLATION",
    0xC0000006: "STATUS_IN_PAGE_ERROR",
    0xC0000017: "STATUS_NO_MEMORY",
    0xC000001D: "STATUS_ILLEGAL_INSTRUCTION",
    0xC0000094: "STATUS_INTEGER_DIVIDE_BY_ZERO",
    0xC00000FD: "STATUS_STACK_OVERFLOW",
    MISSING_DLL: "STATUS_DLL_NOT_FOUND",
    0xC000013A: "STATUS_CONTROL_C_EXIT",
    0xC0000374: "STATUS_HEAP_CORRUPTION",
    0xC0000409: "STATUS_STACK_BUFFER_OVERRUN",
    0xE0434352: "unhandled .NET exception",
    0xE06D7363: "unhandled C++ exception",
}
# A shell exits with 128 plus the signal that killed its child. These numbers are the same everywhere.
_SHELL_SIGNALS = {132: "SIGILL", 134: "SIGABRT", 136: "SIGFPE", 137: "SIGKILL", 139: "SIGSEGV"}


def get_crash_name(exit_code: int, output: str = "") -> str | None:
    """Return the signal or NTSTATUS that `exit_code` represents, or None for an ordinary exit."""
    # On Windows, abort() exits with code 3.
    if exit_code == 3 and any(
        message in output for message in ("Fatal Python error: Aborted", "terminate called")
    ):
        return "SIGABRT"
    # Tools print an NTSTATUS signed or unsigned.
    unsigned_code = exit_code & 0xFFFFFFFF
    if unsigned_code in _NTSTATUS:
        return _NTSTATUS[unsigned_code]
    if unsigned_code >> 16 == 0xC000:
        return f"NTSTATUS 0x{unsigned_code:08X}"
    return _SHELL_SIGNALS.get(exit_code)

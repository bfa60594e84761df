"""Finds the location of a crash or a hang in the stack traces of gdb, sanitizers, .NET and Python."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

_MAX_SUMMARY_FRAMES = 4
_PYTHON_THREAD = re.compile(
    r"^(Current thread|Thread|Stack) .*most recent call first.*\n((?:  .*\n?)*)", re.MULTILINE
)
_PYTHON_FRAME = re.compile(r'File "(.*)", line \d+ in (\S+)$', re.MULTILINE)
_NON_PROJECT_PATH = re.compile(
    r"^<|/(_pytest|pluggy|hypothesis|repro/worker)/|/(lib(64)?/python\d\.\d+t?|Lib)/(?!(site|dist)-packages)"
)
# "#3  0x55d1 in Tracker::Host (port=...) at tracker.cc:12", and "#3 0x55d1 in Host(int) /src/tracker.cc:12".
_NATIVE_FRAME = re.compile(r"#(\d+) +(?:0x[0-9a-f]+ +)?(?:in )?(.+)")
_SYSTEM_LOCATION = re.compile(
    r"/lib(c|m|dl|rt|pthread|stdc\+\+|c\+\+(abi)?|gcc_s|g?omp|ffi|python[\d.t]*|(a|t|l|ub)san|gtest\w*)[-.]|/ld-|lib-dynload"
    r"|/usr/include/|/include/c\+\+/|libsanitizer|compiler-rt|sysdeps/|\./(nptl|stdlib|assert|malloc|libio|debug|csu|string)/"
    r"|[ /](Modules|Objects|Python)/\S+\.[ch]:|/googletest/|\(\S*/python[\d.]*\+"
)
_SYSTEM_FUNCTION = re.compile(
    r"\?\?|<null>|\(|_|(std|testing)::|operator (new|delete)"
    r"|(raise|abort|main|malloc|calloc|realloc|free|start_thread|clone3?|pthread_\w+|mem(cpy|move|set|cmp)|str(len|cmp|cpy)|System\.\S+|Interop\S*)$"
)
# Frames below these are the interpreter's, and the Python stack is more informative.
_INTERPRETER = re.compile(r"_?Py[A-Z_]|ffi_call")


def find_top_frame(output: str, stacks: str = "") -> str | None:
    """Return the innermost function in project or library code, or None."""
    return find_native_frame(stacks.splitlines()) or _find_python_frame(output)


def find_native_frame(lines: Iterable[str]) -> str | None:
    """Return the innermost project function of the first thread in `lines` with a project frame, or None."""
    return next(
        (function for thread in _split_threads(lines) for function, _ in _list_project_frames(thread)), None
    )


def summarize_stacks(stacks: str, max_threads: int = 1) -> str:
    """Return a line for each thread that is in the project's code, listing its functions, innermost first."""
    lines = (
        " < ".join(
            f"{function}{location}"
            for function, location in islice(_list_project_frames(thread), _MAX_SUMMARY_FRAMES)
        )
        for thread in _split_threads(stacks.splitlines())
    )
    return "\n".join(f"in {line}" for line in islice(dict.fromkeys(filter(None, lines)), max_threads))


def list_project_functions(lines: Iterable[str]) -> list[str]:
    """Return the project's functions in all threads of a native stack trace."""
    return [function for thread in _split_threads(lines) for function, _ in _list_project_frames(thread)]


def is_project_python_file(path: str) -> bool:
    """Return whether `path` is outside the standard library, the test runner and repro's worker."""
    return not _NON_PROJECT_PATH.search(path)


def _list_project_frames(thread_frames: list[str]) -> Iterator[tuple[str, str]]:
    for frame in thread_frames:
        function = _get_function_name(frame)
        if _INTERPRETER.match(function):
            return
        if function and not _SYSTEM_FUNCTION.match(function) and not _SYSTEM_LOCATION.search(frame):
            location_match = re.search(r"[^\s/\\]+\.\w+:\d+", frame[-300:])
            yield function, f" ({location_match[0]})" if location_match else ""


def _split_threads(lines: Iterable[str]) -> list[list[str]]:
    threads: list[list[str]] = []
    for line in lines:
        frame_match = _NATIVE_FRAME.search(line)
        if frame_match is None:
            continue
        if frame_match[1] == "0" or not threads:
            threads.append([])
        if "<signal handler called>" in frame_match[2]:
            # The preceding frames belong to a crash handler, such as Python's.
            threads[-1].clear()
        else:
            threads[-1].append(frame_match[2])
    return threads


def _get_function_name(frame: str) -> str:
    """Return the name without return type, template arguments and parameters, which differ between builds."""
    text = re.sub(r"\(anonymous namespace\)::|\[abi:\w+\]", "", frame).replace("operator()", "operator\0")
    for _ in range(20):
        text, replacement_count = re.subn(r"(?<=\w)<[^<>]*>", "", text)
        if not replacement_count:
            break
    name = re.split(r" ?\(| \S*[/\\]\S*| <null>| \S+:\d", text)[0]
    return (name if "operator " in name else name.rpartition(" ")[2]).replace("\0", "()")


def _find_python_frame(output: str) -> str | None:
    threads = _PYTHON_THREAD.findall(output.replace("\r\n", "\n"))
    # Without a current thread, as in a hang, the main thread is the last.
    threads.reverse()
    for _, frames in sorted(threads, key=lambda thread: thread[0] != "Current thread"):
        for raw_path, function in _PYTHON_FRAME.findall(frames):
            path = raw_path.replace("\\", "/")
            if is_project_python_file(path):
                return f"{function} ({path.rpartition('/')[2]})"
    return None

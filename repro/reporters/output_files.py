"""Writes output files without losing a file's content."""

import contextlib
import errno
import os
import re
import shutil
import sys
from pathlib import Path

from repro.errors import UsageError
from repro.reporters.output_formats import is_repro_output

_DESCRIPTOR_PATH = re.compile(r"/dev/std(out|err)|/(dev|proc/[^/]+)/fd/\d+")


def validate_output_file(path: Path, output_format: str) -> None:
    """Raise UsageError unless `path` can be written in `output_format` without destroying other content."""
    if is_stream(path):
        return
    if os.path.isdir(path):  # noqa: PTH112
        raise UsageError(f"cannot write {path}: it is a directory, not a file")
    if path.name == "run.jsonl":
        raise UsageError(
            f"cannot write {path}: run.jsonl is reserved for a run's records; use another file name"
        )
    validate_overwrite(path, output_format)
    validate_writable(path)


def can_overwrite(path: Path, output_format: str) -> bool:
    """Return whether `path` is absent, empty, or previous repro output in `output_format`."""
    try:
        size = path.stat().st_size
    except OSError:
        return True
    return path.is_file() and (size == 0 or is_repro_output(path, output_format))


def write_output(target: str | Path, text: str, output_format: str) -> None:
    """Write `text` to the file `target`, or to standard output if `target` is "-"."""
    content, path = text.encode(errors="backslashreplace"), Path(target)
    if stream := {"-": sys.stdout, "/dev/stdout": sys.stdout, "/dev/stderr": sys.stderr}.get(str(target)):
        # Write the same bytes as to a file, regardless of the terminal's encoding and line endings.
        stream.flush()
        stream.buffer.write(content)
        return
    # The file may have been created since validate_outputs.
    validate_output_file(path, output_format)
    try:
        if is_stream(path):
            with contextlib.suppress(BrokenPipeError), path.open("ab") as file:
                file.write(b"\n" + content if path.is_file() and path.stat().st_size else content)
        else:
            _replace_file(path.resolve(), content)
    except OSError as error:
        raise UsageError(f"cannot write {target}: {error.strerror}") from error


def is_stream(path: Path) -> bool:
    """Return whether output is appended to `path`: a device, a pipe, an open descriptor or GitHub's job summary."""
    if _DESCRIPTOR_PATH.fullmatch(path.as_posix()) or str(path).lower() == os.devnull:
        return True
    if (job_summary := os.environ.get("GITHUB_STEP_SUMMARY")) and is_same_file(path, Path(job_summary)):
        return True
    try:
        return path.is_char_device() or path.is_fifo()
    except OSError:
        return False


def is_same_file(path: Path, other_path: Path) -> bool:
    """Return whether `path` and `other_path` refer to the same file, which need not exist."""
    try:
        return path.samefile(other_path)
    except OSError:
        return os.path.realpath(path) == os.path.realpath(other_path)


def validate_overwrite(path: Path, output_format: str) -> None:
    """Raise UsageError if `path` has content other than repro's output in `output_format`."""
    if not can_overwrite(path, output_format):
        raise UsageError(
            f"{path} exists and is not recognized as repro's {output_format} output, so it is not overwritten; specify another path"
        )


def validate_writable(path: Path) -> None:
    """Raise UsageError if `path` can be neither written nor created."""
    # Path.exists raises for a name that is too long.
    existing_path = next(filter(os.path.exists, (path, *path.absolute().parents)))
    if existing_path != path and not existing_path.is_dir():
        raise UsageError(f"cannot write {path}: {existing_path} is not a directory")
    if not os.access(existing_path, os.W_OK):
        raise UsageError(f"cannot write {path}: {existing_path} is not writable")


def _replace_file(path: Path, content: bytes) -> None:
    """Replace `path` atomically, so that a failed write leaves the existing file intact."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".repro-{os.urandom(6).hex()}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary_path)
            file.write(content)
        temporary_path.replace(path)
    except OSError as error:
        # A writable file in a read-only directory, or a bind-mounted file, cannot be replaced by renaming.
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY) or not path.exists():
            raise
        _rewrite_file(path, content)
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def _rewrite_file(path: Path, content: bytes) -> None:
    """Overwrite `path` without releasing its blocks, so that its content can be restored on a full disk."""

    def overwrite_content(new_content: bytes) -> None:
        with path.open("r+b") as file:
            file.write(new_content)
            file.truncate()

    original_content = path.read_bytes()
    try:
        overwrite_content(content)
    except BaseException:
        overwrite_content(original_content)
        raise

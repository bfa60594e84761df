"""Expands command-line paths into files. A path may be a file, a directory, a glob or a zip archive.

Nothing is extracted to disk, so a member's name cannot cause a write outside the archive.
"""

import glob
import io
import os
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

MAX_EXPANDED_BYTES = 4 << 30
MAX_ARCHIVE_MEMBERS = 100_000
MAX_INNER_ARCHIVE_BYTES = 200 << 20
MAX_ARCHIVE_DEPTH = 3
# The exceptions from reading a damaged or encrypted member.
READ_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class InputFile:
    """A file on disk or in an archive."""

    name: str
    # The canonical path, which is equal for all paths to the file.
    identity: str
    size: int
    modification_time: float
    # Valid only until the next input is yielded.
    open: Callable[[], IO[bytes]]
    # Whether the file is an explicit argument, not the result of expanding a directory or a glob.
    is_named: bool = False


@dataclass(frozen=True)
class InvalidInput:
    """An input that cannot be read, and the reason."""

    name: str
    reason: str
    line_number: int | None = None

    def __str__(self) -> str:
        return f"{self.name}{f':{self.line_number}' if self.line_number else ''}: {self.reason}"


def expand_inputs(
    arguments: Iterable[str], suffixes: tuple[str, ...], marker_file_name: str = ""
) -> Iterator[InputFile | InvalidInput | Path]:
    """Yield the files in `arguments` that have one of `suffixes` or are named explicitly, and the problems.

    A directory that contains the file `marker_file_name` is yielded as a Path, and not searched.
    """
    for argument in arguments:
        # Windows shells do not expand globs.
        is_literal = os.path.lexists(argument)
        paths = [argument] if is_literal else sorted(glob.glob(argument, recursive=True))  # noqa: PTH207
        if not paths:
            yield InvalidInput(argument, "no such file or directory")
        for path in map(Path, paths):
            if path.is_dir():
                yield from _expand_directory(path, suffixes, marker_file_name)
            elif path.name == marker_file_name:
                yield path.parent
            else:
                yield from _expand_file(path, suffixes, is_literal)


def _expand_directory(
    root: Path, suffixes: tuple[str, ...], marker_file_name: str
) -> Iterator[InputFile | InvalidInput | Path]:
    errors: list[OSError] = []
    for directory, subdirectories, file_names in os.walk(root, onerror=errors.append):
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(".") and name != "node_modules"
        )
        if marker_file_name in file_names:
            subdirectories.clear()
            yield Path(directory)
            continue
        for name in sorted(file_names):
            if _has_input_suffix(name, suffixes):
                yield from _expand_file(Path(directory, name), suffixes, is_named=False)
    yield from (InvalidInput(error.filename, error.strerror or "") for error in errors)


def _has_input_suffix(path: str, suffixes: tuple[str, ...]) -> bool:
    # macOS stores a file's extended attributes in a sibling whose name starts with "._".
    return path.lower().endswith((*suffixes, ".zip")) and not path.rpartition("/")[2].startswith("._")


def _expand_file(path: Path, suffixes: tuple[str, ...], is_named: bool) -> Iterator[InputFile | InvalidInput]:
    try:
        if not path.is_file() and path.exists():
            # A pipe can be read only once.
            content = path.read_bytes()
            yield InputFile(
                str(path), str(path), len(content), time.time(), partial(io.BytesIO, content), is_named
            )
            return
        stat_result = path.stat()
    except OSError as error:
        yield InvalidInput(str(path), error.strerror or "")
        return
    input_file = InputFile(
        str(path),
        os.path.realpath(path),
        stat_result.st_size,
        stat_result.st_mtime,
        lambda: path.open("rb"),
        is_named,
    )
    if path.suffix.lower() == ".zip" or (is_named and zipfile.is_zipfile(path)):
        yield from _expand_archive(input_file, suffixes, [MAX_EXPANDED_BYTES, MAX_ARCHIVE_MEMBERS], 1)
    else:
        yield input_file


def _expand_archive(
    archive_file: InputFile, suffixes: tuple[str, ...], remaining_limits: list[int], depth: int
) -> Iterator[InputFile | InvalidInput]:
    """Yield the members of `archive_file`. `remaining_limits` is the byte count and member count still allowed in the outermost archive."""
    if depth > MAX_ARCHIVE_DEPTH or (depth > 1 and archive_file.size > MAX_INNER_ARCHIVE_BYTES):
        limit_text = f"{MAX_ARCHIVE_DEPTH} levels and {MAX_INNER_ARCHIVE_BYTES >> 20} MiB"
        yield InvalidInput(
            archive_file.name, f"nested archives are limited to {limit_text}; extract the archive first"
        )
        return
    try:
        with (
            archive_file.open() as file,
            zipfile.ZipFile(file if depth == 1 else io.BytesIO(file.read())) as archive,
        ):
            members = [
                member for member in archive.infolist() if _has_input_suffix(member.filename, suffixes)
            ]
            # zipfile reads no more than the size that a member declares.
            remaining_limits[:] = (
                remaining_limits[0] - sum(member.file_size for member in members),
                remaining_limits[1] - len(members),
            )
            if min(remaining_limits) < 0:
                limit_text = f"{MAX_EXPANDED_BYTES >> 30} GiB or {MAX_ARCHIVE_MEMBERS} files"
                yield InvalidInput(
                    archive_file.name,
                    f"the archive expands to more than the limit of {limit_text}; extract only the files that you need",
                )
                return
            for member in members:
                member_file = InputFile(
                    f"{archive_file.name}/{member.filename}",
                    f"{archive_file.identity}/{member.filename}",
                    member.file_size,
                    time.mktime((*member.date_time, 0, 0, -1)),
                    partial(archive.open, member),
                )
                if member.filename.lower().endswith(".zip"):
                    yield from _expand_archive(member_file, suffixes, remaining_limits, depth + 1)
                else:
                    yield member_file
    except READ_ERRORS as error:
        yield InvalidInput(archive_file.name, f"not a readable zip archive: {error}")

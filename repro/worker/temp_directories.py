"""The worker's temporary directories: one for each attempt, and one that receives reports."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tempfile

from .protocol import DUMP_SUFFIX, encode_bytes

MAX_DUMP_BYTES = 256 * 1024 * 1024
MAX_REPORT_BYTES = 64 * 1024 * 1024
TEMP_VARIABLES = ("TMPDIR", "TEMP", "TMP")


class TempDirectories:
    """Creates and reuses directories below one root."""

    def __init__(self, name: str) -> None:
        # Names are short, because tests create Unix sockets here, whose paths are limited to about 100 bytes.
        self.root = os.path.join(tempfile.gettempdir(), name)
        os.mkdir(self.root, 0o700)
        self.reports_directory = os.path.join(self.root, "reports")
        os.mkdir(self.reports_directory)
        self._directory_count = 0
        self._empty_directories: list[str] = []
        # The path of the minidump among the last reports, if any.
        self.minidump_path: str | None = None

    def release_directory(self, directory: str) -> None:
        """Remove `directory`, or keep it for reuse if it is empty: mkdir takes a twentieth of a short test's time."""
        with contextlib.suppress(OSError):
            if not os.listdir(directory):
                self._empty_directories.append(directory)
                return
        remove_tree(directory)

    def acquire_directory(self) -> str:
        """Return the path of an empty directory."""
        if self._empty_directories:
            return self._empty_directories.pop()
        self._directory_count += 1
        directory = f"{self.root}{os.sep}{self._directory_count}"
        os.mkdir(directory)
        return directory

    def collect_reports(self) -> dict[str, str]:
        """Return the files written since the last call, in Base64, and delete the files so that no stale report is read."""
        reports: dict[str, str] = {}
        self._collect_directory(self.reports_directory, "", reports)
        return reports

    def _collect_directory(self, directory: str, prefix: str, reports: dict[str, str]) -> None:
        for entry in sorted(os.scandir(directory), key=lambda entry: (len(entry.name), entry.name)):
            if entry.is_dir(follow_symlinks=False):
                self._collect_directory(entry.path, f"{prefix}{entry.name}/", reports)
                os.rmdir(entry.path)
                continue
            if entry.name.endswith(DUMP_SUFFIX):
                # If several processes were aborted, the last dump is from the newest process, which ran the test.
                self.minidump_path = os.path.join(self.root, "minidump")
                os.replace(entry.path, self.minidump_path)
                continue
            size = entry.stat().st_size
            with open(entry.path, "rb", buffering=0) as file:
                # An oversized report is truncated, so its parser rejects it.
                reports[prefix + entry.name] = encode_bytes(file.read(min(size, MAX_REPORT_BYTES)))
            os.unlink(entry.path)


def encode_dump(dump_path: str) -> str | None:
    """Return the file `dump_path` deflated and in Base64, or None if it exceeds MAX_DUMP_BYTES."""
    import zlib

    if os.path.getsize(dump_path) > MAX_DUMP_BYTES:
        return None
    with open(dump_path, "rb") as file:
        return encode_bytes(zlib.compress(file.read(), 1))


def remove_tree(directory: str) -> None:
    """Remove `directory` and its content, including read-only files, ignoring permission errors."""
    try:
        os.rmdir(directory)
    except OSError:
        shutil.rmtree(directory, ignore_errors=True)
        if os.path.isdir(directory) and not os.path.islink(directory):
            _make_writable(directory)
            shutil.rmtree(directory, ignore_errors=True)


def _make_writable(directory: str) -> None:
    try:
        os.chmod(directory, stat.S_IRWXU)
        for entry in os.scandir(directory):
            if entry.is_dir(follow_symlinks=False):
                _make_writable(entry.path)
            elif os.name == "nt":
                os.chmod(entry.path, stat.S_IWRITE)
    except OSError:
        # The files belong to another user, so the system's temporary file cleanup removes them.
        pass

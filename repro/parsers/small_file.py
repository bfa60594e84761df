"""Reads manually written files, which have a small size limit."""

from pathlib import Path

from repro.errors import UsageError


def read_limited_file(path: Path, name: str, max_bytes: int) -> bytes:
    """Return the content of `path`. Raise UsageError, with `name`, if the file is unreadable or exceeds `max_bytes`."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from error
    if len(content) > max_bytes:
        raise UsageError(f"{name} is larger than the limit of {max_bytes // 1024} KiB")
    return content

"""The `.repro` directory of a project: the default location of its runs and its history."""

from pathlib import Path

STATE_DIRECTORY_NAME = ".repro"


def create_state_directory(base_directory: Path) -> Path:
    """Create `.repro` in `base_directory`, ignored by Git, and return the path."""
    directory = base_directory / STATE_DIRECTORY_NAME
    directory.mkdir(exist_ok=True)
    if not (directory / ".gitignore").exists():
        (directory / ".gitignore").write_text("*\n")
    return directory


def get_history_path(requested_path: Path | None, root: Path) -> Path:
    """Return `requested_path`, or the default history of the project at `root`."""
    return requested_path or root / STATE_DIRECTORY_NAME / "history.sqlite"

"""The state outside a fork server's memory that its forked attempts would share."""

from __future__ import annotations

import itertools
import os
from typing import TYPE_CHECKING

from .file_snapshots import Snapshot, find_changed_paths, get_signature, remove_path, scan_tree
from .workspace import Workspace

if TYPE_CHECKING:
    from .messages import ReadyReply, SideEffectEvent, SideEffectSummary

# A larger directory takes longer to scan than a process takes to start.
_MAX_WATCHED_FILES = 20_000


class StartState:
    """A snapshot taken once the tests are collected, to compare with after each forked attempt."""

    def __init__(
        self,
        process_id: int,
        ready_event: ReadyReply,
        effects: list[SideEffectEvent],
        temp_directory: str,
        workspace: Workspace | None,
    ) -> None:
        """`effects` are the side effects of importing the tests and starting the pytest session."""
        self._temp_directory, self._workspace = temp_directory, workspace
        self._descriptors = [(process_id, descriptor) for descriptor in ready_event["open_descriptors"]]
        self._shared_paths = {effect["path"] for effect in effects if effect["type"] == "file"}
        self._has_delegated_effects = any(effect["type"] == "delegated" for effect in effects)
        self._temp_snapshot = dict(scan_tree(temp_directory, skip_bytecode=False))
        self._snapshot = self._take_snapshot()
        has_teardown_hooks = ready_event["has_teardown_hooks"]
        # Whether two concurrent fork servers could conflict on shared state.
        self.is_exclusive = bool(self._shared_paths) or (self._has_delegated_effects and has_teardown_hooks)
        # Whether ending the session can have effects outside the process.
        self.has_teardown = bool(
            has_teardown_hooks
            or effects
            or self._descriptors
            or len(self._temp_snapshot) > 1
            or (workspace and workspace.is_modified())
        )

    def _take_snapshot(self) -> Snapshot:
        entries = itertools.chain.from_iterable(map(scan_tree, self._shared_paths))
        snapshot = dict(itertools.islice(entries, _MAX_WATCHED_FILES))
        for process_id, descriptor in self._descriptors:
            link_path = f"/proc/{process_id}/fd/{descriptor}"
            # A forked child shares the file's offset too.
            snapshot[link_path] = [
                *get_signature(link_path, follow_symlinks=True),
                _get_offset(process_id, descriptor),
            ]
        return {**snapshot, **(self._workspace.take_snapshot() if self._workspace else {})}

    def restore_state(self, effects: list[SideEffectEvent], may_overlap: bool) -> str | None:
        """Remove the attempt's temporary files. Return a description of any change that cannot be undone.

        If `may_overlap`, a path that the server startup did not write may have been changed by another attempt.
        """
        current_snapshot = dict(scan_tree(self._temp_directory, skip_bytecode=False))
        for path in find_changed_paths(self._temp_snapshot, current_snapshot):
            if path in self._temp_snapshot:
                return "a temporary file that was created at import or session start"
            remove_path(path)
        if changed_paths := find_changed_paths(self._snapshot, self._take_snapshot()):
            is_descriptor = changed_paths[0].startswith("/proc/")
            name = os.path.basename(changed_paths[0])
            return "a file that was opened at import or session start" if is_descriptor else name
        if self._has_delegated_effects and effects:
            return "state that another process may have set up at import or session start"
        modified_path = None if may_overlap else _find_modified_path(effects)
        return modified_path and os.path.basename(modified_path)


def _find_modified_path(effects: list[SideEffectEvent]) -> str | None:
    """Return a shared path that `effects` left changed. Appending to an existing log does not count."""
    original_signatures: Snapshot = {}
    for effect in (effect for effect in effects if effect["type"] == "file"):
        path: str = effect["path"]
        signature = original_signatures.setdefault(path, effect["signature"])
        if not (effect["is_append"] and signature) and get_signature(path) != signature:
            return path
    return None


def summarize_side_effects(effects: list[SideEffectEvent], changed_state: str | None) -> SideEffectSummary:
    """Return whether `effects` use a fixed path or port, on which attempts could collide, or leave a file changed."""
    return {
        "uses_shared_resource": any(
            effect["type"] == "port" or effect.get("is_append") is False for effect in effects
        ),
        "leaves_shared_file": _find_modified_path(effects) is not None,
        "changed_state": changed_state,
    }


def _get_offset(process_id: int, descriptor: int) -> int:
    try:
        with open(f"/proc/{process_id}/fdinfo/{descriptor}") as file:
            return int(file.readline().split()[1])
    except OSError:
        return -1

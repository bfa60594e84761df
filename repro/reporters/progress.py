"""Reports progress on standard error: as bars in a terminal, and as periodic lines elsewhere."""

import os
import time
from dataclasses import astuple
from functools import cached_property
from typing import TYPE_CHECKING

from repro.text import escape_control_characters

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

    from repro.analysis.summary import RunSummary
    from repro.reporters.console import TerminalConsole

_LINE_INTERVAL_SECONDS = 10


class ProgressReporter:
    """A CommandListener. Progress bars redirect sys.stdout, so `repro.api` sets `allows_animation` to False."""

    def __init__(self, allows_animation: bool) -> None:
        self._allows_animation = allows_animation and not os.environ.get("CI")
        self._progress_bars: Progress | None = None
        self._task_ids: dict[str, TaskID] = {}
        self._last_update_time = time.monotonic()
        # The completed attempt count in each leg's last progress line.
        self._printed_counts: dict[str, int] = {}

    @cached_property
    def _console(self) -> "TerminalConsole":
        """The stderr console, created lazily so that rich is imported while the first worker starts."""
        from repro.reporters.console import TerminalConsole

        return TerminalConsole(stderr=True)

    def log_progress(self, text: str) -> None:
        self._console.print_line(text, "dim")

    def log_warning(self, text: str) -> None:
        self._console.print_line(f"repro: {text}")

    def update_progress(self, summary: "RunSummary") -> None:
        is_animated = self._console.is_interactive and self._allows_animation
        if not summary.rows or not (
            is_animated or time.monotonic() - self._last_update_time >= _LINE_INTERVAL_SECONDS
        ):
            return
        self._last_update_time = time.monotonic()
        for leg_label, totals in summary.totals_by_leg.items():
            planned_count, completed_count, failure_count = astuple(totals)
            if is_animated:
                self._draw_bar(
                    escape_control_characters(leg_label), completed_count, planned_count, failure_count
                )
            elif self._printed_counts.get(leg_label) != planned_count or completed_count != planned_count:
                self._printed_counts[leg_label] = completed_count
                self.log_progress(
                    f"{leg_label}: {completed_count}/{planned_count} attempts, {failure_count} failed"
                )

    def finish_progress(self) -> None:
        if self._progress_bars is not None:
            self._progress_bars.stop()
        self._progress_bars, self._task_ids, self._printed_counts = None, {}, {}

    def _draw_bar(self, leg_label: str, completed_count: int, planned_count: int, failure_count: int) -> None:
        if self._progress_bars is None:
            from rich import progress

            self._progress_bars = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TextColumn("{task.fields[failure_count]} failed"),
                progress.TimeRemainingColumn(),
                console=self._console,
                transient=True,
                auto_refresh=False,
            )
            self._progress_bars.start()
        if leg_label not in self._task_ids:
            self._task_ids[leg_label] = self._progress_bars.add_task(
                leg_label, total=planned_count, completed=completed_count, failure_count=failure_count
            )
        self._progress_bars.update(
            self._task_ids[leg_label],
            completed=completed_count,
            total=planned_count,
            failure_count=failure_count,
            refresh=True,
        )

"""Prints lines and tables to the terminal, with control characters escaped."""

import os
from collections.abc import Container, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from repro.commands.option_spec import CommandOptions
from repro.reporters.outputs import get_stdout_options
from repro.text import escape_control_characters

_INDENT = "  "


class TerminalConsole(Console):
    """A console that interprets no markup, and never breaks a line: a wrapped test id cannot be copied."""

    def __init__(self, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)
        if not self.is_terminal:
            # A file or a CI log has no width, unless COLUMNS is set.
            raw_width = os.environ.get("COLUMNS", "")
            self.width = (raw_width.isdecimal() and int(raw_width)) or 10_000

    def on_broken_pipe(self) -> None:
        """Discard further output. By default, rich redirects standard output and exits."""
        self.quiet = True

    def print_line(self, text: str = "", style: str | None = None) -> None:
        """Print `text`, which may have several lines."""
        self.print(escape_control_characters(text), style=style, soft_wrap=True)

    def print_table(
        self,
        headings: Sequence[str],
        rows: Sequence[Sequence[str]],
        label_count: int,
        right_aligned_headings: Container[str] = (),
        last_column_styles: Sequence[str] = (),
    ) -> None:
        """Print a table. If the table exceeds the width, up to `label_count` leading columns become group headings."""
        cells = [
            [escape_control_characters(text).replace("\n", "\\n") for text in row]
            for row in (headings, *rows)
        ]
        widths = [max(map(cell_len, column_index)) for column_index in zip(*cells, strict=True)]

        def get_table_width(grouped_column_count: int) -> int:
            return (
                len(_INDENT) * grouped_column_count
                + sum(width + 2 for width in widths[grouped_column_count:])
                - 2
            )

        def format_row(row: list[str], style: str) -> Text:
            padded_cells = []
            for heading, text, width in zip(headings, row, widths, strict=True):
                padding = " " * (width - cell_len(text))
                padded_cells.append(padding + text if heading in right_aligned_headings else text + padding)
            line = _INDENT * grouped_column_count + "".join(
                f"{text}  " for text in padded_cells[grouped_column_count:-1]
            )
            return Text.assemble(line if row[-1] else line.rstrip(), (padded_cells[-1].rstrip(), style))

        grouped_column_count = next(
            (count for count in range(label_count) if get_table_width(count) <= self.width), label_count
        )
        self.print(format_row(cells[0], ""), style="bold", soft_wrap=True)
        self.print_line(
            ("-" if self.options.ascii_only else "─") * min(get_table_width(grouped_column_count), self.width)
        )
        lines = []
        for index, (previous_row, row) in enumerate(zip([[], *cells[1:]], cells[1:], strict=False)):
            for column_index in range(grouped_column_count):
                if row[: column_index + 1] != previous_row[: column_index + 1]:
                    lines.append(Text(_INDENT * column_index + row[column_index]))
            lines.append(format_row(row, last_column_styles[index] if last_column_styles else ""))
        self.print(Text("\n").join(lines), soft_wrap=True)


def create_result_console(options: CommandOptions) -> TerminalConsole:
    """Return a console on standard output, or on standard error if an option writes to standard output."""
    return TerminalConsole(stderr=bool(get_stdout_options(options)))

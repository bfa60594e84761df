"""Prints the results of the commands that have no rows: import, build, doctor, init and clean."""

from typing import Any

from repro.commands.base import CommandResult
from repro.commands.declarations import DoctorOptions, ImportOptions
from repro.commands.option_spec import CommandOptions
from repro.model.conditions import format_leg_label
from repro.reporters.console import TerminalConsole, create_result_console
from repro.reporters.output_files import write_output
from repro.text import pluralize


def print_imported_matrix(result: CommandResult[Any], options: ImportOptions) -> None:
    """Print the translation summary to standard error, and write the matrix to --out or standard output."""
    console, data = TerminalConsole(stderr=True), result.data
    distinct_entries: set[tuple[tuple[str, str], ...]] = set()
    for name, legs in data["jobs"].items():
        entries, previous_count = data["legs"][name], len(distinct_entries)
        distinct_entries.update(tuple(entry.items()) for entry in entries)
        duplicate_count = len(entries) - (len(distinct_entries) - previous_count)
        console.print_line(
            f"{name}: {len(entries)} of {pluralize(len(legs), 'leg')} translated"
            + (f"; {pluralize(duplicate_count, 'duplicate')} not written" if duplicate_count else "")
        )
    if data["untranslated"]:
        console.print_line("Not translated:" + "".join(f"\n- {text}" for text in data["untranslated"]))
    if data["matrix"] and (options.output_path or options.json != "-"):
        write_output(options.output_path or "-", data["matrix"], "matrix")


def print_environments(result: CommandResult[Any], options: CommandOptions) -> None:
    """Print whether each environment was built."""
    console = create_result_console(options)
    for environment in result.data["environments"]:
        error, fingerprint = environment["problem"], environment["fingerprint"]
        status = (
            f"not built: {error}" if error else "ready ({os}, {python}, {execution})".format_map(fingerprint)
        )
        console.print_line(
            f"{format_leg_label(environment['platform'], environment['conditions'])}: {status}"
        )


def print_diagnostics(result: CommandResult[Any], options: DoctorOptions) -> None:
    """Print each component's status, and its repair commands."""
    console, diagnostics = create_result_console(options), result.data["findings"]
    component_width = max(len(diagnostic["subject"]) for diagnostic in diagnostics)
    for diagnostic in diagnostics:
        status, style = ("ok", None) if diagnostic["is_ready"] else ("NO", "yellow")
        console.print_line(
            f"{status}  {diagnostic['subject']:{component_width}}  {diagnostic['detail']}", style
        )
        for command in diagnostic["fix"]:
            console.print_line(f"{'':{component_width + 6}}as root: {command}", "dim")
    if any(diagnostic["fix"] for diagnostic in diagnostics) and not options.applies_fixes:
        console.print_line("\n`repro doctor --fix` runs these commands.")


def print_initialized_files(result: CommandResult[Any], options: CommandOptions) -> None:
    """Print the action that `repro init` took for each file."""
    lines = [f"{path}: {action}" for path, action in result.data["files"].items()]
    create_result_console(options).print_line(
        "\n".join([*lines, "Next, rerun a test: nox -s repro -- TEST-ID"])
    )


def print_removed_counts(result: CommandResult[Any], options: CommandOptions) -> None:
    """Print how many resources of each kind `repro clean` removed."""
    counts = ", ".join(f"{count} {kind}" for kind, count in result.data["removed"].items())
    create_result_console(options).print_line(f"Removed {counts}. Run directories are kept.")

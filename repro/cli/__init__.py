"""The command line: parses arguments, runs a command, and converts errors to messages and exit codes."""

import argparse
import atexit
import contextlib
import gc
import io
import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from repro import __version__
from repro.cli.command_table import COMMANDS, format_epilog, format_overview
from repro.cli.streams import guard_standard_streams
from repro.errors import ExitCode, ReproError, UsageError, format_suggestion
from repro.text import escape_control_characters

if TYPE_CHECKING:
    from repro.commands.option_spec import OptionSpec

# Their values often begin with a dash, which argparse would parse as another option.
_FREE_TEXT_OPTIONS = ("--runner-args", "--command", "--like")
# `git bisect run` treats every exit code from 1 to 127, except 125, as a bad commit.
_BISECT_ABORT = 128
# The lowest difflib ratio that still matches two swapped letters in "run".
_MIN_COMMAND_SIMILARITY = 0.66


def main(argv: Sequence[str]) -> int:
    """Run the command line `argv`, which excludes the program name, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if logging := sys.modules.get("logging"):
        # nox enables the debug messages of every library.
        for name in ("docker", "urllib3", "filelock", "asyncio"):
            logging.getLogger(name).setLevel(logging.WARNING)
    with guard_standard_streams() as write_errors:
        exit_code = _run_with_error_handling(argv)
        sys.stdout.flush()
        if write_errors:
            _print_error(f"repro: cannot write to standard output: {write_errors[0].strerror}", argv)
            exit_code = ExitCode.USAGE_ERROR
    is_bisecting = tuple(argv[:1]) == ("verify",) and "--bisect" in argv
    return (
        _BISECT_ABORT
        if is_bisecting and exit_code in (ExitCode.USAGE_ERROR, ExitCode.INCONCLUSIVE)
        else exit_code
    )


def console() -> None:
    """The console script: run `main`, and exit the process with its exit code."""
    # At the default threshold, the imports trigger dozens of garbage collections that free nothing.
    gc.set_threshold(50_000)
    exit_code = main(sys.argv[1:])
    # Interpreter finalization is slow, and a daemon thread that is still unwinding can crash during it.
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(exit_code)


class _CommandParser(argparse.ArgumentParser):
    """Parses one command's arguments, and masks secrets in its error messages."""

    arguments: Sequence[str] = ()

    def parse_arguments(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Return the value of each option, by keyword."""
        self.arguments, remaining_arguments = arguments, iter(arguments)
        joined_arguments = [
            f"{text}={next(remaining_arguments, '')}" if text in _FREE_TEXT_OPTIONS else text
            for text in remaining_arguments
        ]
        values, unknown_arguments = self.parse_known_intermixed_args(joined_arguments)
        if unknown_arguments:
            option_name = unknown_arguments[0].partition("=")[0]
            suggestion = format_suggestion(option_name, self._option_string_actions)
            self.error(
                f"unrecognized arguments: {' '.join(unknown_arguments)}{suggestion and '.'}{suggestion}"
            )
        return vars(values)

    def error(self, message: str) -> NoReturn:
        message = _mask_message(message, self.arguments)
        self.exit(
            ExitCode.USAGE_ERROR,
            f"{self.prog}: error: {message}\nRun `{self.prog} --help` for the options.\n",
        )


def create_parser(name: str) -> _CommandParser:
    """Return the argument parser of the command `name`."""
    from repro.commands.declarations import COMMANDS_BY_NAME
    from repro.commands.option_spec import get_option_specs

    specs = get_option_specs(COMMANDS_BY_NAME[name].options_class).values()
    parser = _CommandParser(
        f"repro {name}",
        usage=" ".join(
            ["%(prog)s [OPTIONS]", *(_format_positional(spec) for spec in specs if spec.is_positional)]
        ),
        description=COMMANDS[name].format_description(),
        epilog=format_epilog(name),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    groups = {
        title: parser.add_argument_group(title)
        for title in dict.fromkeys(spec.group for spec in specs)
        if title
    }
    for spec in specs:
        container = groups[spec.group] if spec.group else parser
        container.add_argument(*filter(None, (spec.short_name, spec.name)), **_get_argument_settings(spec))
    return parser


def _format_positional(spec: "OptionSpec") -> str:
    return {"?": "[{}]", "*": "[{} ...]", "+": "{} ..."}.get(str(spec.nargs), "{}").format(spec.metavar)


def _get_argument_settings(spec: "OptionSpec") -> dict[str, Any]:
    def parse_value(text: str) -> Any:
        try:
            return spec.parse_value(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(error) from None

    if spec.nargs == 0:
        return {"action": "store_true", "help": spec.help}
    return {
        "action": "append" if spec.is_repeatable else "store",
        "nargs": spec.nargs,
        "const": spec.const,
        "type": parse_value,
        "choices": spec.choices,
        "metavar": spec.metavar,
        "help": spec.help,
    }


def _run_with_error_handling(argv: Sequence[str]) -> int:
    try:
        with _interrupt_on_sigterm():
            return int(_dispatch_command(argv))
    except SystemExit as system_exit:
        return int(system_exit.code or 0)
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    except ReproError as error:
        _print_error(f"repro: {error}", argv)
        return error.exit_code
    except Exception:
        import traceback

        # Python's own exit code, 1, would mean that a test failed.
        _print_error(
            f"{traceback.format_exc()}repro: internal error; please report it with this traceback", argv
        )
        return ExitCode.INCONCLUSIVE


def _dispatch_command(argv: Sequence[str]) -> int:
    if not argv or argv[0] in ("-h", "--help") or list(argv) == ["help"]:
        print(format_overview(), file=sys.stdout if argv else sys.stderr)
        return ExitCode.OK if argv else ExitCode.USAGE_ERROR
    if argv[0] == "--version":
        print(f"repro {__version__}")
        return ExitCode.OK
    if argv[0] not in COMMANDS:
        _reject_mistyped_command(argv)
        argv = ["run", *argv]
    return _run_command(argv[0], create_parser(argv[0]).parse_arguments(argv[1:]))


def _reject_mistyped_command(argv: Sequence[str]) -> None:
    """Raise UsageError if `argv[0]` resembles a command name, and nothing shows that it is a test."""
    name = argv[0]
    if name.isalpha() and not os.path.exists(name) and not any("{test}" in text for text in argv):  # noqa: PTH110
        import difflib

        if matches := difflib.get_close_matches(name, COMMANDS, n=1, cutoff=_MIN_COMMAND_SIMILARITY):
            raise UsageError(
                f"unknown command {name!r}. Did you mean {matches[0]!r}? To run a test with that name, use `repro run {name}`."
            )


def _run_command(name: str, option_values: dict[str, Any]) -> int:
    from repro.commands.declarations import COMMANDS_BY_NAME
    from repro.commands.option_spec import create_options
    from repro.reporters.outputs import validate_outputs, write_formats, write_issues
    from repro.reporters.progress import ProgressReporter

    command = COMMANDS_BY_NAME[name]
    options = create_options(command.options_class, Path.cwd(), option_values)
    validate_outputs(options)
    result = command.execute_command(options, ProgressReporter(allows_animation=True))
    if printer := COMMANDS[name].printer:
        module_name, function_name = printer.split(":")
        getattr(import_module(f"repro.reporters.{module_name}"), function_name)(result, options)
    if message := write_issues(result, options):
        from repro.reporters.console import create_result_console

        create_result_console(options).print_line(message)
    write_formats(result, options)
    return result.exit_code


def _mask_message(message: str, argv: Sequence[str]) -> str:
    from repro.store.masking import SecretMasker

    variables = [argument.partition("env.")[2].partition("=")[::2] for argument in argv]
    masker = SecretMasker([*os.environ.items(), *variables], [shlex.join(argv)])
    return escape_control_characters(masker.mask_text(message))


def _print_error(message: str, argv: Sequence[str]) -> None:
    print(_mask_message(message, argv), file=sys.stderr)


@contextlib.contextmanager
def _interrupt_on_sigterm() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C, so that a canceled CI job still prints its partial result."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)

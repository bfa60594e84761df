"""Merges a command's options with the matrix into a RunConfig.

`repro plan` runs no test, so the frameworks and backends are imported only where an input needs them.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from repro.commands.option_spec import get_option_specs, get_option_values
from repro.commands.options import DistributedRunOptions, MeasurementOptions, PlatformOptions
from repro.errors import UsageError
from repro.model.conditions import get_condition_variables, parse_condition
from repro.model.config import (
    WHOLE_SUITE,
    Isolation,
    Neighbors,
    RunConfig,
    SamplingConfig,
    SuiteConfig,
    split_arguments,
)
from repro.model.platform import parse_platform
from repro.model.value_parsers import get_shard_size
from repro.project.checkouts import detect_checkout
from repro.project.matrix import Matrix, find_matrix, is_matrix_name, read_matrix
from repro.project.matrix.expansion import select_legs
from repro.project.root import MATRIX_NAMES, find_default_matrix, find_project_root
from repro.project.test_paths import find_test_path, rebase_test_id
from repro.store.masking import MASK_WITH_DIGEST, collect_secrets

DEFAULT_MATRIX_BUDGET_SECONDS = 3600.0
_OptionsT = TypeVar("_OptionsT", bound=MeasurementOptions)


def load_matrix(options: _OptionsT) -> tuple[_OptionsT, Matrix]:
    """Return `options` with masked secrets restored, and the matrix that they select."""
    tests = [test.strip() for test in options.tests]
    if "" in tests:
        raise UsageError("a TEST argument is empty; specify a test id, or remove the argument")
    matrix_path = None if options.matrix is None else find_matrix(options.matrix, options.cwd)
    root = _select_project_root(tests, matrix_path, options.cwd)
    matrix_path = matrix_path or find_default_matrix(root)
    matrix = Matrix(SuiteConfig(root))
    if matrix_path:
        from repro.frameworks import get_framework_names

        matrix = read_matrix(matrix_path, root, get_framework_names())
    if matrix.suite.recipe is None and matrix.suite.build is None and (checkout := detect_checkout(root)):
        matrix = matrix._replace(suite=replace(matrix.suite, recipe=checkout.recipe))
    values = {
        name: _restore_secrets(getattr(options, name), matrix) for name in get_option_specs(type(options))
    }
    return replace(options, **values), matrix


def build_run_config(
    options: MeasurementOptions, matrix: Matrix, defaults_to_suite: bool = False
) -> RunConfig:
    """Return the run that `options` request. With `defaults_to_suite`, no test means every test."""
    config = _merge_options(options, matrix)
    tests, command = config.tests, config.suite.command
    if command is not None:
        if not tests and "{test}" in command:
            raise UsageError("the command contains {test}; specify a TEST argument to replace it")
        if tests and "{test}" not in command:
            raise UsageError(
                f"the test {tests[0]} is given, but the command has no {{test}} placeholder for it"
            )
    elif not tests and not defaults_to_suite:
        hints = (
            f". {spec.name} took {value} as its file; put the test before {spec.name}"
            for spec, value in get_option_values(options).items()
            if spec.const == "-" and value not in (None, "-")
        )
        raise UsageError(
            f"no test is given; name a test, such as tests/test_x.py::test_y, or use --command{next(hints, '')}"
        )
    config = replace(config, tests=tests or (WHOLE_SUITE if command is None else command,))
    return _resolve_platforms(config, options, matrix)


def build_environment_config(options: PlatformOptions, tests: tuple[str, ...] = ()) -> RunConfig:
    """Return the configuration of a command that prepares environments and runs no test."""
    measurement_options = MeasurementOptions(
        cwd=options.cwd,
        platforms=options.platforms,
        matrix=options.matrix,
        conditions=options.conditions,
        python=options.python,
        tests=tests,
    )
    measurement_options, matrix = load_matrix(measurement_options)
    config = _resolve_platforms(_merge_options(measurement_options, matrix), measurement_options, matrix)
    return config if config.suite.command is None else replace(config, tests=())


def build_matrix_config(options: _OptionsT) -> tuple[_OptionsT, RunConfig]:
    """Return the resolved options and the run of `matrix` or `plan`, whose first TEST may name a matrix."""
    if options.tests and options.matrix is None and is_matrix_name(options.tests[0]):
        options = replace(options, matrix=options.tests[0], tests=options.tests[1:])
    options, matrix = load_matrix(options)
    config = build_run_config(options, matrix, defaults_to_suite=True)
    budget = config.sampling.budget or DEFAULT_MATRIX_BUDGET_SECONDS
    return options, replace(config, sampling=replace(config.sampling, budget=budget))


def apply_distribution(config: RunConfig, options: DistributedRunOptions) -> RunConfig:
    """Return `config` with --leg, --shard and --scheduler applied."""
    legs, attempt_count = config.legs, config.sampling.attempt_count
    if leg_number := options.leg_number:
        if leg_number > len(legs):
            raise UsageError(
                f"--leg {leg_number} is out of range: the matrix's legs are numbered 1 to {len(legs)}"
            )
        legs = (legs[leg_number - 1],)
    if options.shard:
        attempt_count = get_shard_size(attempt_count, options.shard)
    return replace(
        config,
        legs=legs,
        sampling=replace(config.sampling, attempt_count=attempt_count),
        scheduler_address=options.scheduler_address,
    )


def _merge_options(options: MeasurementOptions, matrix: Matrix) -> RunConfig:
    suite, cwd = _build_suite_config(options, matrix.suite), options.cwd

    def rebase_ids(test_ids: tuple[str, ...]) -> tuple[str, ...]:
        if suite.command is not None:
            return test_ids
        return tuple(rebase_test_id(test_id, cwd, suite.local_directory) for test_id in test_ids)

    platforms = [parse_platform(text) for text in options.platforms]
    legs = select_legs(matrix.legs, platforms, _parse_axes(options.conditions))
    _validate_neighbors(options)
    return RunConfig(
        tuple(dict.fromkeys(rebase_ids(tuple(test.strip() for test in options.tests)) or matrix.tests)),
        tuple(legs),
        suite,
        _build_sampling_config(options, matrix.sampling),
        base_directory=suite.root if cwd.is_relative_to(suite.root) else cwd,
        cwd=cwd,
        shared_arguments=_format_shared_arguments(options),
        neighbors=Neighbors(
            rebase_ids(options.preceding_tests),
            rebase_ids(options.concurrent_tests),
            rebase_ids(options.collected_paths),
        ),
    )


def _resolve_platforms(config: RunConfig, options: MeasurementOptions, matrix: Matrix) -> RunConfig:
    """Return `config` with a recipe's default platform, if no platform is selected, and with each leg's daemon."""
    if config.suite.recipe and not options.platforms and not matrix.has_platforms:
        from repro.commands.default_platform import apply_default_platform

        config = apply_default_platform(config)
    legs = tuple(replace(leg, daemon=matrix.get_daemon(leg.platform)) for leg in config.legs)
    return replace(config, legs=legs)


def _restore_secrets(value: Any, matrix: Matrix) -> Any:
    """Restore the secrets in an argument that repro printed or stored. The masks would select another row."""
    if isinstance(value, tuple):
        return tuple(_restore_secrets(item, matrix) for item in value)
    if not isinstance(value, str) or not MASK_WITH_DIGEST.search(value):
        return value
    variables = [item for leg in matrix.legs for item in get_condition_variables(leg.conditions).items()]
    masker = collect_secrets(matrix.suite.root, [*matrix.suite.env.items(), *variables])
    restored_value = masker.restore_masked(value)
    if restored_value is None:
        raise UsageError(
            f"{value} contains a masked secret; specify its value instead, or export it in a variable such as REPRO_SECRET"
        )
    return restored_value


def _validate_neighbors(options: MeasurementOptions) -> None:
    for path in options.collected_paths:
        is_module_name = all(part.isidentifier() for part in path.split("."))
        if not is_module_name and not find_test_path(path, options.cwd):
            raise UsageError(f"--collect {path}: no such file or directory")
    if not all(
        map(str.strip, (*options.preceding_tests, *options.concurrent_tests, *options.collected_paths))
    ):
        raise UsageError("the value of --before, --beside or --collect is empty; specify a test id")


def _select_project_root(tests: list[str], matrix_path: Path | None, cwd: Path) -> Path:
    if matrix_path is not None and matrix_path.name in MATRIX_NAMES:
        return matrix_path.parent
    start_path = next((path for test in tests if (path := find_test_path(test, cwd))), cwd)
    return find_project_root(start_path if start_path.is_dir() else start_path.parent, cwd)


def _build_suite_config(options: MeasurementOptions, suite: SuiteConfig) -> SuiteConfig:
    if options.command is not None:
        if not options.command.strip():
            raise UsageError("--command is empty; specify the shell command to run")
        suite = replace(suite, command=options.command)
        # Paths in the command are relative to the user's directory, not to the suite's.
        if options.cwd.is_relative_to(suite.root):
            suite = replace(suite, working_directory=options.cwd.relative_to(suite.root).as_posix())
    try:
        runner_args = split_arguments(options.runner_args or "")
    except ValueError as error:
        raise UsageError(f"cannot parse --runner-args: {error}") from None
    if options.python:
        from repro.backends.provision.interpreter import resolve_interpreter

        suite = replace(suite, python=resolve_interpreter(options.python, options.cwd))
    return replace(suite, runner_args=(*suite.runner_args, *runner_args), keeps_dumps=options.keeps_dumps)


def _parse_axes(conditions: tuple[str, ...]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for text in conditions:
        raw_name, separator, raw_value = text.partition("=")
        if not separator:
            raise UsageError(f"-c takes NAME=VALUE, not {text!r}")
        name, value = parse_condition(raw_name, raw_value)
        axes.setdefault(name, []).append(value)
    return axes


def _build_sampling_config(options: MeasurementOptions, defaults: SamplingConfig) -> SamplingConfig:
    return SamplingConfig(
        attempt_count=options.attempt_count or defaults.attempt_count,
        job_count=options.job_count or defaults.job_count,
        timeout=options.timeout or defaults.timeout,
        budget=options.budget or defaults.budget,
        stops_on_failure=options.stops_on_failure or defaults.stops_on_failure,
        retry_count=defaults.retry_count if options.retry_count is None else options.retry_count,
        isolation=Isolation(options.isolation or defaults.isolation),
    )


def _format_shared_arguments(options: MeasurementOptions) -> tuple[str, ...]:
    values = {
        "-m": options.matrix,
        "--command": options.command,
        "--python": options.python,
        "-n": options.attempt_count,
        "--timeout": options.timeout and f"{options.timeout:f}".rstrip("0").rstrip("."),
        "--runner-args": options.runner_args or None,
    }
    return tuple(text for name, value in values.items() if value is not None for text in (name, str(value)))

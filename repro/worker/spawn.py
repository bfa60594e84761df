"""Runs an attempt, and its neighbors, in new processes."""

from __future__ import annotations

import time
from functools import partial
from typing import TYPE_CHECKING, Callable

from .protocol import STDOUT_REPORT_NAME, encode_bytes
from .supervisor import Command, Supervisor, get_launch_variables

if TYPE_CHECKING:
    from .messages import ProcessSpecFields, ResultReply


def create_spawner(supervisor: Supervisor, spec: ProcessSpecFields) -> Callable[[], ResultReply]:
    """Return a function that runs one attempt of `spec` and returns its result."""

    def prepare_attempt() -> Callable[[], ResultReply]:
        preceding_commands, concurrent_commands = (
            [
                supervisor.resolve_command({**spec, "argv": argv}, supervisor.temp_directories.root)
                for argv in argvs
            ]
            for argvs in (spec["preceding_commands"], spec["concurrent_commands"])
        )
        command = supervisor.resolve_command(spec)
        return partial(
            _run_attempt, supervisor, command, spec["keeps_stdout"], preceding_commands, concurrent_commands
        )

    # Resolving a command restores the workspace, so with a workspace prepare_attempt is called for each attempt.
    return prepare_attempt() if supervisor.isolated_checkout is None else lambda: prepare_attempt()()


def _run_attempt(
    supervisor: Supervisor,
    command: Command,
    keeps_stdout: bool,
    preceding_commands: list[Command],
    concurrent_commands: list[Command],
) -> ResultReply:
    process_manager, null_fd = supervisor.process_manager, supervisor.null_fd
    temp_directory = supervisor.temp_directories.acquire_directory()
    neighbor_processes = []
    for index, (argv, env) in enumerate((*preceding_commands, *concurrent_commands)):
        neighbor_processes.append(
            process_manager.start_process(
                argv, env | get_launch_variables(env, temp_directory), (null_fd,) * 3
            )
        )
        if index >= len(preceding_commands):
            continue
        start_time, supervisor.is_in_neighbor = time.monotonic(), True
        has_exited = supervisor.wait_until(neighbor_processes[-1].has_exited)
        supervisor.is_in_neighbor = False
        if not has_exited:
            for neighbor in neighbor_processes:
                process_manager.kill_group(neighbor.pid)
            process_manager.kill_orphans()
            supervisor.temp_directories.release_directory(temp_directory)
            duration = time.monotonic() - start_time
            return supervisor.build_result(
                {"timeout_seconds": duration, "events": {"hung_neighbor_index": index}}, duration
            )
    output_fd = supervisor.create_pipe(supervisor.output.append_bytes)
    stdout = bytearray()
    start_time = time.monotonic()
    stdout_fd = supervisor.create_pipe(stdout.extend) if keeps_stdout else output_fd
    process = supervisor.start_process(*command, temp_directory, (null_fd, stdout_fd, output_fd))
    process_manager.wait_for_child_exit()
    supervisor.wait_until(process.has_exited)
    duration = time.monotonic() - start_time
    exit_status = process.exit_status or supervisor.kill_timed_out_group(process.pid, process.has_exited)
    for neighbor in neighbor_processes:
        process_manager.kill_group(neighbor.pid)
    supervisor.kill_process_tree()
    result = supervisor.build_result(exit_status, duration)
    result["reports"] = supervisor.temp_directories.collect_reports()
    if keeps_stdout:
        result["reports"][STDOUT_REPORT_NAME] = encode_bytes(stdout)
    supervisor.temp_directories.release_directory(temp_directory)
    return result

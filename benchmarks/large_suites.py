"""Times `repro matrix` on suites of two sizes, to show whether its cost is linear in the rows."""

import contextlib
import subprocess
import time

import psutil

from benchmarks.harness import ENV, REPRO, TemporaryProject, create_environment

TEST_COUNTS = (5000, 50_000)
COMMAND_COUNTS = (2000, 20_000)
TESTS_PER_FILE = 100
BUDGET_SECONDS = 15


def _run_matrix(arguments, directory):
    """Run `repro matrix`. Return the times of its start, attempts and exit, and its own CPU seconds and peak megabytes."""
    records_path, attempt_times, cpu_seconds, peak_bytes = directory / "run/run.jsonl", [], 0, 0
    argv = [REPRO, "matrix", "-n", "1", "--out", "run", *map(str, arguments)]
    start_time, offset = time.time(), 0
    with psutil.Popen(
        argv, cwd=directory, env=ENV, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        is_running = True
        while is_running:
            time.sleep(0.1)
            is_running = process.poll() is None
            with contextlib.suppress(psutil.NoSuchProcess):
                cpu_seconds = sum(process.cpu_times()[:2])
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            with contextlib.suppress(FileNotFoundError), records_path.open("rb") as records_file:
                records_file.seek(offset)
                lines = records_file.read().rpartition(b"\n")[0]
                offset += len(lines)
                attempt_times += [time.time()] * lines.count(b'"outcome": "passed"')
    # Exit code 3 means that the budget expired before every row had run.
    if process.returncode not in (0, 3) or not attempt_times:
        raise SystemExit(f"{argv} exited with {process.returncode} after {len(attempt_times)} attempts")
    return start_time, attempt_times, time.time(), cpu_seconds, peak_bytes / 1e6


def _measure_pytest_suite(test_count, python):
    source = "".join(f"def test_{index}(): pass\n" for index in range(TESTS_PER_FILE))
    files = {f"test_{index}_py": source for index in range(test_count // TESTS_PER_FILE)}
    with TemporaryProject(pytest_ini="", **files) as directory:
        start_time, attempt_times, end_time, cpu_seconds, peak_megabytes = _run_matrix(
            ["--python", python, "--budget", f"{BUDGET_SECONDS}s"], directory
        )
        # pytest writes each file's bytecode when it collects the file.
        collection_time = max(path.stat().st_mtime for path in directory.glob("__pycache__/*.pyc"))
    print(
        f"{test_count:6,} pytest tests, {BUDGET_SECONDS} s budget: collection {collection_time - start_time:.1f} s, "
        f"first attempt {attempt_times[0] - collection_time:.1f} s later (target 10 s), {len(attempt_times)} attempts, "
        f"exit {end_time - attempt_times[-1]:.1f} s after the last; repro's process {cpu_seconds:.1f} CPU s, {peak_megabytes:.0f} MB",
        flush=True,
    )


def _measure_complete_run(test_count):
    arguments = ["--command", "true {test}", *(f"case_{index}" for index in range(test_count))]
    with TemporaryProject() as directory:
        start_time, attempt_times, end_time, cpu_seconds, peak_megabytes = _run_matrix(arguments, directory)
    if len(attempt_times) != test_count:
        raise SystemExit(f"{len(attempt_times)} of {test_count} commands passed")
    print(
        f"{test_count:6,} commands, one attempt each: {end_time - start_time:.1f} s; "
        f"repro's process {cpu_seconds:.1f} CPU s, {peak_megabytes:.0f} MB",
        flush=True,
    )
    return end_time - start_time


def measure_matrix():
    """Print the cost of a pytest suite within a budget, and of a complete run of commands, each at two sizes."""
    python = create_environment("pytest")
    for test_count in TEST_COUNTS:
        _measure_pytest_suite(test_count, python)
    small_duration, large_duration = map(_measure_complete_run, COMMAND_COUNTS)
    size_ratio = COMMAND_COUNTS[1] // COMMAND_COUNTS[0]
    print(
        f"{size_ratio}x the rows: {large_duration / small_duration:.1f}x the time  (target {size_ratio}x)",
        flush=True,
    )

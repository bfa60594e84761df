"""Times a query of a large history, and compares Dask workers with local workers."""

import random
import time

from benchmarks.harness import (
    CPU_COUNT,
    REPRO,
    TemporaryProject,
    create_environment,
    print_comparison,
    time_attempts,
    time_command,
)
from repro.model.history import SECONDS_PER_DAY, HistoryEntry
from repro.model.known_issues import FailureText
from repro.model.records import Row
from repro.store.history import HistoryWriter, open_transaction

# The test count, run count and attempts per run: for nightly matrices, and for individual CI reports.
HISTORY_SIZES = ((200, 250, 200), (1000, 1000, 10))
CPU_BOUND_TEST = "def test_a(): assert sum(i * i for i in range(400_000))"


def measure_history():
    """Print the duration of `repro history` for each of HISTORY_SIZES."""
    generator = random.Random(1)
    for test_count, run_count, attempt_count in HISTORY_SIZES:
        rows = [
            Row(f"tests/test_a.py::test_{index}", "host", {}, "amd64", "native", attempt_count, ["repro"])
            for index in range(test_count)
        ]
        with TemporaryProject() as directory:
            with open_transaction(directory / "history", is_writable=True) as database:
                writer = HistoryWriter(database)
                for run_index in range(run_count):
                    # Every test has a failure rate of about 1%.
                    failure_counts = (
                        int(generator.expovariate(100 / attempt_count) + generator.random()) for _ in rows
                    )
                    entries = (
                        HistoryEntry(
                            row,
                            attempt_count,
                            failure_count,
                            {f"error in {row.test}": (failure_count, FailureText("boom"))}
                            if failure_count
                            else {},
                        )
                        for row, failure_count in zip(rows, failure_counts, strict=True)
                    )
                    writer.add_run(
                        [str(run_index)],
                        time.time() - 250 * SECONDS_PER_DAY * (1 - run_index / run_count),
                        "0" * 40,
                        entries,
                    )
            duration = min(
                time_command([REPRO, "history", "--history", "history"], directory).duration for _ in range(3)
            )
        total_attempt_count = test_count * run_count * attempt_count
        print(
            f"history of {total_attempt_count:,} attempts, {test_count} tests in {run_count} runs: {duration:.2f} s  (target 1 s)",
            flush=True,
        )


def measure_cluster():
    """Print the duration of the same attempts on local workers and on a Dask cluster."""
    from distributed import LocalCluster

    python = create_environment("pytest")
    workloads = {
        "pytest": (["test_a.py", "--python", python], 1000),
        "a command": (["--command", "sleep 0.05"], 1000),
    }
    with (
        TemporaryProject(test_a_py=CPU_BOUND_TEST) as directory,
        LocalCluster(
            n_workers=CPU_COUNT, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
    ):
        for name, (arguments, attempt_count) in workloads.items():
            local_duration = time_attempts([*arguments, "-j", CPU_COUNT], directory, attempt_count)
            cluster_duration = time_attempts(
                [*arguments, "--scheduler", cluster.scheduler_address], directory, attempt_count
            )
            print_comparison(
                f"{attempt_count} attempts of {name}, {CPU_COUNT} Dask workers",
                cluster_duration,
                f"repro -j {CPU_COUNT}",
                local_duration,
                "0.83x",
            )

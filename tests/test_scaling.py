"""The engine's work must be linear in the number of rows. These tests count operations, not time."""

import json
import sys
from collections import Counter
from types import SimpleNamespace

from repro.analysis.row_summary import RowSummary
from repro.engine.events import RowProfile
from repro.engine.priority import create_priority_key
from repro.engine.timeouts import AdaptiveTimeout
from repro.engine.work_items import WorkItem
from repro.engine.work_queue import WorkQueue
from repro.model.config import NO_NEIGHBORS, Isolation
from repro.model.process import ForkServerLaunch, ProcessSpec
from repro.model.records import AttemptRole, Row

# Runs `repro matrix`, and prints the number of reads of an attribute of a row's state, summary or work item.
READ_COUNTING_SCRIPT = """
    import itertools
    from repro.analysis.row_summary import RowSummary
    from repro.cli import main
    from repro.engine.row_state import RowState
    from repro.engine.work_items import WorkItem

    read_counter = itertools.count()

    def read_attribute(instance, name):
        next(read_counter)
        return object.__getattribute__(instance, name)

    for row_class in (RowSummary, RowState, WorkItem):
        row_class.__getattribute__ = read_attribute
    assert main(["matrix", "-n", "2", "--html", "r.html", "--markdown", "r.md", "--csv", "r.csv"]) == 0
    print(next(read_counter))
    """


class FakeEnvironment:
    max_batch_count = 2


def create_work_items(test_counts_by_file, attempt_count):
    environment, items = FakeEnvironment(), []
    for path, test_count in test_counts_by_file.items():
        spec = ProcessSpec(("pytest",), ".", launch_mode=ForkServerLaunch(path, False, (path,)))
        for index in range(len(items), len(items) + test_count):
            row = Row(f"{path}::test_{index}", "host", {}, None, None, attempt_count, [])
            state = SimpleNamespace(
                index=index,
                test=row.test,
                summary=RowSummary(row),
                framework=SimpleNamespace(name="pytest"),
                environment=environment,
                process_spec=spec,
                neighbors=NO_NEIGHBORS,
                seed=None,
                profile=RowProfile(AdaptiveTimeout(None)),
                min_start_count=20,
            )
            items.append(WorkItem(state, AttemptRole.MEASUREMENT, attempt_count, Isolation.AUTO))
    return items


def claim_all_batches(items, priority_key=None):
    queue = WorkQueue(items, priority_key, {})
    return list(iter(lambda: queue.claim_batch(Counter(), worker_count=2), {}))


def test_matrix_reads_each_row_a_constant_number_of_times(project):
    project.write_file("count_reads.py", READ_COUNTING_SCRIPT)
    project.env |= {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm"}
    reads_per_row = []
    for test_count in (50, 500):
        tests = [f"case_{test_count}_{index}" for index in range(test_count)]
        project.write_file("repro.yaml", json.dumps({"suite": {"command": "true {test}"}, "tests": tests}))
        output = project.run_shell(f"{sys.executable} count_reads.py")
        reads_per_row.append(int(output.split()[-1]) / test_count)
    assert reads_per_row[1] < 1.2 * reads_per_row[0]


def test_environment_runs_no_more_batches_than_it_has_cpus():
    (item,) = create_work_items({"a.py": 1}, 100)
    environment = item.state.environment
    queue = WorkQueue([item], None, {environment: 1})
    assert not queue.claim_batch(Counter([environment]), worker_count=2)
    assert queue.claim_batch(Counter(), worker_count=2)


def test_start_count_of_a_large_file_does_not_grow_with_its_tests():
    batch_counts = [len(claim_all_batches(create_work_items({"a.py": count}, 1))) for count in (1600, 16_000)]
    assert batch_counts == [16, 16]


def test_every_row_is_claimed_once_before_any_is_claimed_twice():
    for priority_key in (None, create_priority_key(lambda _: (0, 0))):
        batches = claim_all_batches(create_work_items({"a.py": 70, "b.py": 3}, 2), priority_key)
        assert [len(batch) for batch in batches] == [50, 20, 3] * 2
        assert [item.state.index for batch in batches for item in batch] == [*range(73)] * 2

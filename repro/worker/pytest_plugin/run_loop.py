"""Replaces pytest's test loop: waits for the worker's requests, and runs each attempt."""

from __future__ import annotations

import _thread
import faulthandler
import gc
import json
import os
import shutil
import sys
import time
import traceback
from typing import TYPE_CHECKING

import pytest

from ..protocol import send_message
from . import forking
from .collection import CollectionPlugin
from .concurrent import ConcurrentTestsPlugin
from .failures import report_plugin_error
from .options import get_capture_streams
from .paging import PagingOptimizer
from .results import ResultPlugin
from .seeding import SeedManager
from .session import SessionState

if TYPE_CHECKING:
    from ..messages import AttemptOptions, ReadyReply, ServerRequest

# If other threads use more than this fraction of a test's duration, they count as busy.
_MIN_BUSY_THREAD_FRACTION = 0.02


class RunLoopPlugin:
    """Turns a pytest session into a fork server."""

    def __init__(
        self,
        collection_plugin: CollectionPlugin,
        result_plugin: ResultPlugin,
        seed_manager: SeedManager,
        start_directory: str,
        request_fd: int,
        event_fd: int,
        initial_thread_ids: set[str],
        lists_tests: bool,
    ) -> None:
        self._collection_plugin, self._result_plugin, self._seed_manager = (
            collection_plugin,
            result_plugin,
            seed_manager,
        )
        self._start_directory = start_directory
        self._request_stream = os.fdopen(request_fd, "rb")
        self._event_fd = event_fd
        self._initial_thread_ids = initial_thread_ids
        self._lists_tests = lists_tests
        self._paging_optimizer = PagingOptimizer(start_directory)
        self._session_state = SessionState(start_directory, event_fd)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        """Seed the plugins that shuffle tests."""
        self._seed_manager.seed_plugins(config.option)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """Serve requests. Return True in a process that is to continue with pytest's teardown and exit."""
        # A collection error of another test must not count as a failure of the target.
        session.testsfailed = 0
        session.shouldfail = session.shouldstop = False
        send_message(self._event_fd, {"kind": "collected"})
        send_message(self._event_fd, self._build_ready_event(session.config))
        while (request := self._read_request())["kind"] == "run":
            options = request["options"]
            # Clearing the state costs half as much in the parent as in the child, where each modified page is copied.
            self._clear_previous_state(session.config)
            self._session_state.reset_effects()
            if not options["uses_fork"]:
                gc.unfreeze()
                if sys.platform == "win32":
                    _thread.start_new_thread(self._dump_stacks_on_request, ())
            elif self._fork_attempt(options):
                continue
            elif not options["is_full_exit"]:
                self._run_and_exit(session, options)
            self._run_attempt(session, options)
            if not options["uses_fork"] and pytest.version_tuple[:2] == (8, 4):
                # pytest 8.4 runs five garbage collections at exit, and only the first frees any object.
                gc.collect()
                gc.freeze()
            break
        return True

    def _build_ready_event(self, config: pytest.Config) -> ReadyReply:
        ready_event: ReadyReply = {
            "kind": "ready",
            "used_generators_at_import": self._seed_manager.was_used_at_import(),
            "pinned_generators": self._seed_manager.finish_imports(),
            **self._session_state.describe_state(config, self._initial_thread_ids),
        }
        if self._lists_tests:
            ready_event["listing"] = self._collection_plugin.build_listing()
        return ready_event

    def _read_request(self) -> ServerRequest:
        for line in self._request_stream:
            if line.strip():
                request: ServerRequest = json.loads(line)
                return request
        os._exit(0)

    def _dump_stacks_on_request(self) -> None:
        self._read_request()
        faulthandler.dump_traceback(self._result_plugin.log_fd)
        os._exit(1)

    def _fork_attempt(self, options: AttemptOptions) -> bool:
        """Return False in the child, and True in the parent once the child has exited."""
        from ..posix import decode_wait_status

        sys.stdout.flush()
        item = self._collection_plugin.items.get(options["test"])
        if type(item) is pytest.Function and item.cls is None:
            # pytest caches the location. For a plain function, computing it runs none of the project's code.
            item.location  # noqa: B018
        # A garbage collection in the child would modify, and so copy, every page that holds an object.
        gc.freeze()
        self._paging_optimizer.prepare_fork(options["test"])
        child_pid = forking.fork_process()
        if child_pid == 0:
            self._paging_optimizer.populate_pages()
            forking.initialize_child(options["is_full_exit"])
            return False
        send_message(self._event_fd, {"kind": "forked", "pid": child_pid})
        _, status, resource_usage = os.wait4(child_pid, 0)
        send_message(
            self._event_fd, {"kind": "exited", "exit_status": decode_wait_status(status, resource_usage)}
        )
        return True

    def _run_and_exit(self, session: pytest.Session, options: AttemptOptions) -> None:
        exit_code = 1
        try:
            self._run_attempt(session, options)
            exit_code = 1 if session.testsfailed else 0
            self._paging_optimizer.save_sample()
        except pytest.exit.Exception as error:
            exit_code = 2 if error.returncode is None else error.returncode
            self._result_plugin.write_log(f"pytest.exit: {error.msg}")
        except BaseException as error:
            exit_code = 2 if isinstance(error, KeyboardInterrupt) else 3
            report_plugin_error(error, self._event_fd)
            self._result_plugin.write_log(traceback.format_exc())
        finally:
            forking.exit_child(exit_code)

    def _run_attempt(self, session: pytest.Session, options: AttemptOptions) -> None:
        test = options["test"]
        problem = self._collection_plugin.get_problem(test)
        items = (
            [] if problem else self._collection_plugin.find_items(test) or self._find_renamed_case(options)
        )
        session.testscollected = len(items) or 1
        if not items:
            result, text = problem or ({"status": "absent"}, "")
            self._result_plugin.write_log(text)
            send_message(self._event_fd, {**result, "kind": "result", "is_import_failure": True})
            return
        self._seed_manager.seed_attempt(options["seed"])
        pid = os.getpid()
        test_ids = self._collection_plugin.get_test_ids(items)
        self._run_preceding_tests(session, list(options["preceding_tests"]), items)
        concurrent_plugin = (
            self._set_up_concurrent_tests(list(options["concurrent_tests"]), items[0])
            if options["concurrent_tests"]
            else None
        )
        if "REPRO_DATE" in os.environ:
            clock_offset = float(os.environ["FAKETIME"]) + float(os.environ["REPRO_DATE"]) - time.time()
            os.environ["FAKETIME"] = f"{clock_offset:+.3f}"
        send_message(
            self._event_fd,
            {"kind": "started", "running_tests": [test, *options["concurrent_tests"]], "is_neighbor": False},
        )
        start_time, start_cpu_seconds, start_threads_cpu_seconds = (
            time.monotonic(),
            _get_cpu_seconds(),
            _get_threads_cpu_seconds(),
        )
        failed_cases = []
        for test_id, item, next_item in zip(test_ids, items, [*items[1:], None]):
            report_count = self._result_plugin.report_count
            if test_id != test:
                send_message(self._event_fd, {"kind": "case", "name": test_id})
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=next_item)
            if test_id != test and self._result_plugin.has_failure_since(report_count):
                failed_cases.append(test_id)
        if concurrent_plugin is not None:
            concurrent_plugin.tear_down()
        if os.getpid() != pid:
            # The test forked, and its child returned here.
            return
        duration = time.monotonic() - start_time
        busy_cpu_count = (_get_cpu_seconds() - start_cpu_seconds) / max(duration, 0.005)
        if _get_threads_cpu_seconds() - start_threads_cpu_seconds > _MIN_BUSY_THREAD_FRACTION * duration:
            # A thread pool such as OpenMP's needs all its CPUs at once, even if it runs only briefly.
            busy_cpu_count = max(
                busy_cpu_count, len(forking.list_thread_ids()) - max(0, len(self._initial_thread_ids) - 1)
            )
        send_message(
            self._event_fd,
            {
                **self._result_plugin.summarize_reports(),
                "kind": "result",
                "generators": self._seed_manager.get_used_generators(),
                "hypothesis_seed_status": self._seed_manager.hypothesis_seed_status,
                "busy_cpu_count": busy_cpu_count,
                "failed_cases": failed_cases,
                "skipped_subtests": self._result_plugin.list_skipped_subtests(),
            },
        )

    def _find_renamed_case(self, options: AttemptOptions) -> list[pytest.Item]:
        """Find a case by `options["case_index"]` if its id, based on uuid4() for example, differs in each process."""
        if not options["case_index"]:
            return []
        index, case_count = options["case_index"]
        cases = self._collection_plugin.find_items(options["test"].partition("[")[0])
        if len(cases) != case_count:
            return []
        send_message(self._event_fd, {"kind": "renamed"})
        return [cases[index]]

    def _run_preceding_tests(
        self, session: pytest.Session, test_ids: list[str], targets: list[pytest.Item]
    ) -> None:
        neighbors = [
            (test_id, item) for test_id in test_ids for item in self._collection_plugin.find_items(test_id)
        ]
        session.items = [*(item for _, item in neighbors), *targets]
        result_plugin = self._result_plugin
        result_plugin.is_in_neighbor = True
        failed_ids = [
            test_id for test_id in test_ids if self._collection_plugin.has_collection_error(test_id)
        ]
        for (test_id, item), next_item in zip(neighbors, session.items[1:]):
            send_message(self._event_fd, {"kind": "started", "running_tests": [test_id], "is_neighbor": True})
            # A doctest clears its globals, and a method keeps its instance. Both would affect a second run.
            doctest = getattr(item, "dtest", None)
            original_globals = dict(doctest.globs) if doctest else {}
            # With itself as `nextitem`, a test would not tear down its fixtures.
            item.config.hook.pytest_runtest_protocol(
                item=item, nextitem=item.parent if next_item is item else next_item
            )
            if result_plugin.has_neighbor_failed:
                failed_ids.append(test_id)
                result_plugin.has_neighbor_failed = False
            if doctest:
                doctest.globs = original_globals
            elif item in targets and type(item).__name__ == "Function" and item.instance is not None:  # type: ignore[attr-defined]
                vars(item.instance).clear()  # type: ignore[attr-defined]
        if test_ids:
            executed_ids = [
                test_id for test_id, item in neighbors if item.nodeid in result_plugin.executed_neighbors
            ]
            send_message(
                self._event_fd,
                {"kind": "neighbors", "failed_tests": failed_ids, "executed_tests": executed_ids},
            )
        session.testsfailed = 0
        result_plugin.is_in_neighbor = False

    def _set_up_concurrent_tests(self, test_ids: list[str], target: pytest.Item) -> ConcurrentTestsPlugin:
        send_message(self._event_fd, {"kind": "started", "running_tests": test_ids, "is_neighbor": True})
        plugin = ConcurrentTestsPlugin(
            [item for test_id in test_ids for item in self._collection_plugin.find_items(test_id)]
        )
        plugin.set_up(target)
        target.config.pluginmanager.register(plugin)
        return plugin

    def _clear_previous_state(self, config: pytest.Config) -> None:
        for name in ("cache", "hypothesis/examples"):
            if os.path.isdir(state_directory := os.path.join(self._start_directory, name)):
                shutil.rmtree(state_directory, ignore_errors=True)
        for stream in get_capture_streams(config):
            stream.seek(0)
            stream.truncate()


def _get_cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _get_threads_cpu_seconds() -> float:
    """Return the CPU time of all threads except the calling thread."""
    return time.process_time() - time.thread_time() if hasattr(time, "thread_time") else 0.0

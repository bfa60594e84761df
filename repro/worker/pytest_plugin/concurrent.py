"""Runs neighbors on threads while the target's body runs.

pytest's setup and reporting are not thread-safe. So the neighbors are set up serially, each with its own setup
state, and only a neighbor's body runs on its thread, repeatedly, until the target's body has finished.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Generator
from typing import Any

import pytest


class ConcurrentTestsPlugin:
    """Runs the bodies of `neighbors` during the target's call phase."""

    def __init__(self, neighbors: list[pytest.Item]) -> None:
        self._neighbors = neighbors
        self._setup_states: list[Any] = []
        self._ready_neighbors: list[pytest.Item] = []

    def set_up(self, target: pytest.Item) -> None:
        """Set up each neighbor's fixtures. A neighbor whose setup fails is not run."""
        session = target.session
        target_state = session._setupstate
        for item in self._neighbors:
            if item is not target:
                session._setupstate = type(target_state)()
                self._setup_states.append(session._setupstate)
                if not _try_call(item.ihook.pytest_runtest_setup, item=item):
                    continue
                _release_function_fixtures(item)
            self._ready_neighbors.append(item)
        session._setupstate = target_state

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        """Start the neighbors' threads together with the target's body, and join them when the body returns."""
        start_barrier, finish_event = threading.Barrier(len(self._ready_neighbors) + 1), threading.Event()

        def repeat_test(item: pytest.Item) -> None:
            start_barrier.wait()
            while _try_call(item.runtest) and not finish_event.is_set():
                pass

        threads = [
            threading.Thread(target=repeat_test, args=(item,), name=item.name, daemon=True)
            for item in self._ready_neighbors
        ]
        for thread in threads:
            thread.start()
        start_barrier.wait()
        yield
        finish_event.set()
        for thread in threads:
            thread.join()

    def tear_down(self) -> None:
        """Tear down the neighbors' fixtures."""
        for state in reversed(self._setup_states):
            _try_call(state.teardown_exact, nextitem=None)


def _try_call(function: Any, **arguments: Any) -> bool:
    """Call `function` and return False if it raises. A neighbor's failure or skip must not affect the target."""
    with contextlib.suppress(BaseException):
        function(**arguments)
        return True
    return False


def _release_function_fixtures(item: pytest.Item) -> None:
    """Clear the cached function-scoped fixtures, so that the next test gets its own tmp_path, for example."""
    for fixture in getattr(getattr(item, "_request", None), "_fixture_defs", {}).values():
        if fixture.scope == "function" and getattr(fixture, "_finalizers", None) is not None:
            for finalizer in fixture._finalizers:
                item.addfinalizer(finalizer)
            fixture._finalizers, fixture.cached_result = [], None

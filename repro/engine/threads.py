"""Runs blocking tasks in daemon threads, so that the calling thread can handle Ctrl-C and report progress.

`concurrent.futures` joins its threads at exit, so an interrupted process would wait for a build to finish.
"""

import queue
import sysconfig
import threading
from collections.abc import Callable, Iterable

TICK_SECONDS = 0.1
# Before Python 3.12, a second thread can read this cache while it is incomplete. uv finds its binary with it.
sysconfig.get_config_vars()


class TaskGroup:
    """Starts each task in its own daemon thread."""

    def __init__(self, tasks: Iterable[Callable[[], None]]) -> None:
        self._errors: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        threads = [threading.Thread(target=self._run_task, args=(task,), daemon=True) for task in tasks]
        for thread in threads:
            thread.start()
        self._running_count = len(threads)

    def _run_task(self, task: Callable[[], None]) -> None:
        try:
            task()
        except BaseException as error:
            self._errors.put(error)
        else:
            self._errors.put(None)

    def wait_until(self, should_stop: Callable[[], bool]) -> bool:
        """Wait for all tasks and return True, or return False once `should_stop`, which is polled, is true.

        The first exception of a task is raised immediately.
        """
        while self._running_count:
            try:
                error = self._errors.get(timeout=TICK_SECONDS)
            except queue.Empty:
                if should_stop():
                    return False
                continue
            if error is not None:
                raise error
            self._running_count -= 1
        return True


def run_concurrently(tasks: Iterable[Callable[[], None]]) -> None:
    """Run `tasks` in threads and join the threads. The first exception is raised immediately."""
    TaskGroup(tasks).wait_until(lambda: False)

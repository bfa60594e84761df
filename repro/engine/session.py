"""The lifetime of a run: its environments, their cleanup, and the final records."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from repro.analysis.summary import RunSummary
from repro.backends import get_backend_capabilities
from repro.backends.base import BackendSpec
from repro.engine import messages
from repro.engine.environment import RunEnvironment, create_backend_spec
from repro.engine.local_environment import LocalEnvironment
from repro.engine.threads import run_concurrently
from repro.errors import UsageError
from repro.model.config import Leg, RunConfig
from repro.model.records import EndRecord, Note, SourceDigestRecord
from repro.project.change_detection import FileChangeDetector
from repro.project.source_digest import compute_source_digest
from repro.store.run_writer import RunWriteError, RunWriter

# Connects to other machines, and yields a function that creates environments on them.
Connector = Callable[[RunConfig], contextlib.AbstractContextManager[Callable[[BackendSpec], RunEnvironment]]]


class ProgressListener(Protocol):
    """Receives the progress of a run. Implementations must be thread-safe."""

    def log_progress(self, text: str) -> None:
        """Report a slow or unexpected step."""

    def update_progress(self, summary: RunSummary) -> None:
        """Report the current results. `summary` does not change during the call."""


class RunSession:
    """A run in progress, which creates environments and closes them in `close`."""

    def __init__(
        self, config: RunConfig, writer: RunWriter, listener: ProgressListener, connector: Connector | None
    ) -> None:
        self.config, self.writer, self.listener, self._connector = config, writer, listener, connector
        self.environments: list[RunEnvironment] = []
        self._connection = contextlib.ExitStack()

    def report_progress(self) -> None:
        """Send the current summary to the listener."""
        self.listener.update_progress(self.writer.summary)

    def create_environments(self) -> list[RunEnvironment]:
        """Return an unprepared environment for each leg: through the connector, or else on this machine."""
        if self._connector is None:
            return [self.create_local_environment(self.config, leg) for leg in self.config.legs]
        create_environment = self._connection.enter_context(self._connector(self.config))
        specs = [
            create_backend_spec(self.config, leg, self.listener.log_progress) for leg in self.config.legs
        ]
        self.environments += (environments := list(map(create_environment, specs)))
        return environments

    def create_local_environment(
        self, config: RunConfig, leg: Leg, is_isolated: bool = False, is_quiet: bool = False
    ) -> LocalEnvironment:
        """Return an unprepared environment on this machine. `is_quiet` disables progress logging."""
        spec = create_backend_spec(config, leg, (lambda _: None) if is_quiet else self.listener.log_progress)
        self.environments.append(environment := LocalEnvironment(spec, config.sampling.timeout, is_isolated))
        return environment

    def close(self) -> None:
        """Close the environments, and then the connection."""
        with self._connection:
            run_concurrently(environment.close for environment in self.environments)


@contextlib.contextmanager
def open_session(
    config: RunConfig, writer: RunWriter, listener: ProgressListener, connector: Connector | None = None
) -> Iterator[RunSession]:
    """Yield a session, then write the run's final records and close `writer`.

    KeyboardInterrupt and RunWriteError end the run early and are not raised; `writer.summary` records the cause.
    """
    start_time, summary, was_interrupted = time.monotonic(), writer.summary, False
    session = RunSession(config, writer, listener, connector)
    uses_checkout = connector is None and any(
        get_backend_capabilities(leg.platform).runs_in_checkout for leg in config.legs
    )
    try:
        detector = FileChangeDetector(config.suite.root) if uses_checkout else None
        try:
            with contextlib.closing(session):
                yield session
        except KeyboardInterrupt:
            was_interrupted = True
        except UsageError:
            writer.discard_if_empty()
            raise
        intervals = [
            interval for environment in session.environments for interval in environment.build_intervals
        ]
        if detector is not None and (changes := detector.describe_changes(writer.path, intervals)):
            writer.add_record(Note(changes))
        if summary.source_digest is None and any(row.counts.failure_count for row in summary.rows):
            writer.add_record(SourceDigestRecord(compute_source_digest(config.suite.root)))
        duration = round(time.monotonic() - start_time, 2)
        writer.add_record(EndRecord("interrupted" if was_interrupted else "done", duration))
    except RunWriteError as error:
        summary.end_record = None
        summary.add_record(Note(messages.format_write_error(error), is_incomplete=True))
    finally:
        writer.close()

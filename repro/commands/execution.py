"""Starts runs: creates the run directory and opens the engine's session."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from repro.commands.base import CommandListener, MaskingListener
from repro.engine.distributed import connect_cluster
from repro.engine.session import RunSession, open_session
from repro.model.config import RunConfig
from repro.store.masking import create_masker
from repro.store.run_writer import RunWriter, create_header


def create_run_writer(
    config: RunConfig,
    output_directory: Path | None,
    shard: str | None = None,
    leg_number: int | None = None,
    stored_options: Mapping[str, Any] | None = None,
) -> RunWriter:
    """Create the run directory, and return its writer. A run with `stored_options` can be resumed."""
    header = create_header(
        retry_count=config.sampling.retry_count,
        directory=config.cwd.relative_to(config.base_directory).as_posix(),
        shard=shard,
        leg_number=leg_number,
        options=stored_options,
    )
    return RunWriter.create_run(output_directory, config.base_directory, create_masker(config), header)


@contextlib.contextmanager
def start_run(config: RunConfig, writer: RunWriter, listener: CommandListener) -> Iterator[RunSession]:
    """Yield the session of a run. Ctrl-C or a full disk ends the block early, as `writer.summary` then shows."""
    cluster_connector = None if config.scheduler_address is None else connect_cluster
    if config.platform_note:
        listener.log_progress(config.platform_note)
    try:
        with open_session(
            config, writer, MaskingListener(listener, writer.masker), cluster_connector
        ) as session:
            yield session
    finally:
        listener.finish_progress()

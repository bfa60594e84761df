"""Executes a batch on a Dask node, and forwards its events while it runs."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Protocol

from repro.engine.attempt_result import CaseIndexes
from repro.engine.batch import BatchChannel, BatchSpec, StopRule, WorkItemSpec
from repro.engine.distributed import node
from repro.engine.distributed.cluster import Cluster
from repro.engine.distributed.protocol import BatchResult, NodeWorkItem
from repro.engine.events import AttemptResult, Event, NoteEvent, RowProfile
from repro.engine.worker_client import create_start_id
from repro.errors import InfrastructureError


class NodeGroup(Protocol):
    """The part of `DaskEnvironment` that an executor uses."""

    cluster: Cluster
    key: str

    def ensure_nodes(self) -> list[str]: ...

    def collect_notes(self) -> list[str]: ...


class DaskBatchExecutor:
    """Implements `BatchExecutor` on the least loaded node of `nodes`."""

    def __init__(
        self, batch: BatchSpec, channel: BatchChannel, nodes: NodeGroup, case_indexes: CaseIndexes
    ) -> None:
        self._remaining_counts = dict(batch.attempt_counts)
        self._items_by_row = {item.row_index: item for item in batch.attempt_counts}
        self._channel, self._nodes, self._case_indexes = channel, nodes, case_indexes
        self._is_canceled = False

    def execute_batch(self) -> None:
        items = [
            NodeWorkItem(item, count, self._channel.get_profile(item), self._case_indexes.get(item.test))
            for item, count in self._remaining_counts.items()
            if count
        ]
        if not items or self._is_canceled:
            return
        try:
            # With only one eligible node, Dask cannot restart the batch elsewhere and repeat recorded attempts.
            with self._nodes.cluster.reserve_node(self._nodes.ensure_nodes()) as address:
                self._run_on_node(address, items)
        finally:
            for text in self._nodes.collect_notes():
                for row in self._items_by_row:
                    self._channel.emit_event(NoteEvent(row, text))

    def update_timeouts(self, profiles: Mapping[int, RowProfile]) -> None:
        """Do nothing: the node updates the timeout from the batch's own attempts."""

    def release_attempts(self, item: WorkItemSpec) -> int:
        """Return 0: the node has already received all attempts."""
        return 0

    def cancel_batch(self) -> None:
        self._is_canceled = True

    def _run_on_node(self, address: str, items: list[NodeWorkItem]) -> None:
        cluster, batch_id = self._nodes.cluster, secrets.token_hex(8)
        future = cluster.submit_task(address, partial(node.run_batch, self._nodes.key, batch_id, items))
        call_node = partial(cluster.call_client, "run", workers=[address], on_error="ignore")
        # A node's start ids are unique only on that node.
        start_id, next_index = create_start_id(), 0

        def forward_events(events: dict[int, Event]) -> None:
            nonlocal next_index
            while next_index in events:
                self._forward_event(events[next_index], start_id)
                next_index += 1

        def poll_node() -> None:
            forward_events(call_node(node.read_events, batch_id, next_index).get(address, {}))
            if (
                self._is_canceled
                and not call_node(node.cancel_batch, batch_id).get(address)
                and not future.done()
            ):
                raise InfrastructureError("the batch was canceled before a Dask worker started it")

        result: BatchResult = cluster.wait_for_result(future, address, poll_node)
        forward_events(result.events)
        if result.error is not None:
            raise result.error

    def _forward_event(self, event: Event, start_id: int) -> None:
        if isinstance(event, AttemptResult):
            item, attempt = self._items_by_row[event.row_index], event.attempt
            # The node may have run past a stop that only the client can detect.
            if item.stop_rule is not StopRule.NEVER and self._channel.is_stopped(item):
                return
            event.attempt = replace(
                attempt, start_id=attempt.start_id and start_id, is_serial=self._channel.is_serial
            )
            self._remaining_counts[item] -= 1
        self._channel.emit_event(event)

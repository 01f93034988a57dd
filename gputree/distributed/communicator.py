"""Allreduce between the workers of one fit, over Dask's worker-to-worker connections.

An *attempt* is one run of a fit, which starts again if a worker is lost. Messages are keyed by the
index of the reduction and the sender's rank. Only this module uses Dask's `worker.handlers`,
`worker.rpc` and `worker.loop`.
"""

from __future__ import annotations

import asyncio
import pickle
import threading
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from distributed.protocol import to_serialize

from gputree.distributed.checkpoints import Checkpoints
from gputree.distributed.compression import compress_message, decompress_message
from gputree.training.state.communicator import CheckpointLog, Communicator

HANDLER_NAME = "gputree_deliver"


class WorkerLostError(RuntimeError):
    """Another worker failed, so the fit can be retried."""


class Mailbox:
    """One worker's incoming messages and progress count, for one attempt."""

    def __init__(self) -> None:
        self._condition, self._is_closed = threading.Condition(), False
        self._messages: dict[tuple[int, int], Any] = {}
        self.n_units_done = 0

    def put(self, key: tuple[int, int], value: Any) -> None:
        with self._condition:
            self._messages[key] = value
            self._condition.notify_all()

    def close(self) -> None:
        self._is_closed = True
        self.notify_waiters()

    def notify_waiters(self, *_: object) -> None:
        with self._condition:
            self._condition.notify_all()

    def wait_for(self, is_ready: Callable[[], bool]) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self._is_closed or is_ready())
        if self._is_closed:
            raise WorkerLostError("The attempt was aborted.")

    def take(self, key: tuple[int, int]) -> Any:
        self.wait_for(lambda: key in self._messages)
        return self._messages.pop(key)


# Keyed by attempt ID and address, because the workers of a threaded cluster share this module.
_MAILBOXES: dict[tuple[str, str], Mailbox] = {}


def open_mailbox(attempt_id: str, dask_worker: Any) -> None:
    def deliver(attempt_id: str, key: tuple[int, int], value: Any) -> None:
        if mailbox := _MAILBOXES.get((attempt_id, dask_worker.address)):
            mailbox.put((key[0], key[1]), value)

    _MAILBOXES[attempt_id, dask_worker.address] = Mailbox()
    dask_worker.handlers[HANDLER_NAME] = deliver


def close_mailbox(attempt_id: str, dask_worker: Any) -> None:
    if mailbox := _MAILBOXES.pop((attempt_id, dask_worker.address), None):
        mailbox.close()


def count_units_done(attempt_id: str, dask_worker: Any) -> int:
    return _MAILBOXES[attempt_id, dask_worker.address].n_units_done


class DaskCommunicator(Communicator):
    """Allreduce by recursive doubling: a worker sends each value about log2(workers) times."""

    def __init__(
        self, attempt_id: str, addresses: list[str], worker: Any, checkpoints: Checkpoints
    ) -> None:
        mailbox = _MAILBOXES.get((attempt_id, worker.address))
        if mailbox is None:
            raise WorkerLostError("The attempt was aborted.")
        self._attempt_id, self._addresses = attempt_id, addresses
        self._worker, self._mailbox = worker, mailbox
        self.rank, self.is_distributed = addresses.index(worker.address), len(addresses) > 1
        self._n_reductions = self._n_logs = 0
        self._checkpoints, self._n_entries = checkpoints, len(checkpoints.entries)
        self._saved_entries = list(map(pickle.loads, checkpoints.entries))

    def count_work(self, n_units: int) -> None:
        self._mailbox.n_units_done += n_units

    def open_checkpoint_log(self) -> CheckpointLog:
        self._n_logs += 1
        saved = [entry for log_index, entry in self._saved_entries if log_index == self._n_logs]
        return CheckpointLog(saved, partial(self._save_checkpoint, self._n_logs))

    def _save_checkpoint(self, log_index: int, entry: Any) -> None:
        if self.rank == 0:
            pickled = pickle.dumps((log_index, entry))
            self._run_in_event_loop(self._checkpoints.save(self._worker, self._n_entries, pickled))
            self._n_entries += 1

    def allreduce_sum(self, value: Any) -> Any:
        return self.allreduce(value, lambda first, second: first + second)

    def allreduce[Value](self, value: Value, combine: Callable[[Value, Value], Value]) -> Value:
        self._n_reductions += 1
        self._mailbox.wait_for(lambda: True)
        rank, n_paired = self.rank, 1 << len(self._addresses).bit_length() - 1
        if rank >= n_paired:  # A rank beyond the largest power of two reduces through a partner.
            return self._exchange(rank - n_paired, value)
        has_extra_rank = rank + n_paired < len(self._addresses)
        if has_extra_rank:
            value = combine(value, self._receive(rank + n_paired))
        for bit in range(n_paired.bit_length() - 1):
            value = combine(value, self._exchange(rank ^ 1 << bit, value))
        if has_extra_rank:
            self._send(rank + n_paired, compress_message(value))
        return value

    def _exchange[Value](self, partner: int, value: Value) -> Value:
        self._send(partner, compress_message(value))
        return self._receive(partner)  # type: ignore[no-any-return]

    def _receive(self, partner: int) -> Any:
        return decompress_message(self._mailbox.take((self._n_reductions, partner)))

    def _send(self, partner: int, message: Any) -> None:
        async def send() -> None:
            deliver = getattr(self._worker.rpc(self._addresses[partner]), HANDLER_NAME)
            await deliver(
                attempt_id=self._attempt_id,
                key=(self._n_reductions, self.rank),
                value=to_serialize(message),
            )

        self._run_in_event_loop(send())

    def _run_in_event_loop(self, request: Coroutine[Any, Any, None]) -> None:
        delivery = asyncio.run_coroutine_threadsafe(request, self._worker.loop.asyncio_loop)
        delivery.add_done_callback(self._mailbox.notify_waiters)
        self._mailbox.wait_for(delivery.done)
        try:
            delivery.result()
        except OSError as error:
            raise WorkerLostError(f"Another process did not respond: {error}") from error

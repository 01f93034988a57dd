"""The checkpoints of a fit, which the scheduler keeps as metadata, so that they outlive workers."""

from __future__ import annotations

from typing import Any, NamedTuple

from distributed import Client

METADATA_KEY = "gputree-checkpoints"


class Checkpoints(NamedTuple):
    """An append-only log. Training is deterministic, so all attempts would write the same one."""

    fit_id: str
    entries: list[bytes]  # As of the start of an attempt.

    def load(self, client: Client) -> Checkpoints:
        stored = client.get_metadata([METADATA_KEY, self.fit_id], {})
        return self._replace(entries=[stored[str(index)] for index in range(len(stored))])

    async def save(self, worker: Any, index: int, entry: bytes) -> None:
        keys = [METADATA_KEY, self.fit_id, str(index)]
        await worker.scheduler.set_metadata(keys=keys, value=entry)

    def clear(self, client: Client) -> None:
        if client.status == "running":
            client.set_metadata([METADATA_KEY, self.fit_id], {})

"""Runs many workflows of an engine that is a library, whose caller chooses how they overlap.

Ways: `async`, all at once on one event loop; on four `threads`; `wide`, a thread for each run, which suits
runs that wait. With none of these words, each run starts when the one before has ended.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


class Runner:
    def __init__(self, way: set[str]) -> None:
        self._way = way
        self.loop = asyncio.new_event_loop()

    def run_all(
        self, run_ids: list[str], run: Callable[[str], Any], run_async: Callable[[str], Awaitable[Any]]
    ) -> list[Any]:
        """Give the runs' outputs, in order. The way decides which of the two functions is called."""

        async def gather() -> list[Any]:
            return await asyncio.gather(*map(run_async, run_ids))

        if "async" in self._way:
            return self.loop.run_until_complete(gather())
        if self._way & {"threads", "wide"}:
            with ThreadPoolExecutor(len(run_ids) if "wide" in self._way else 4) as threads:
                return list(threads.map(run, run_ids))
        return [run(run_id) for run_id in run_ids]

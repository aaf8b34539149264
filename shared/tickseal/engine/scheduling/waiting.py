"""How a tick waits for its next event: the end of a call, or of something in the background."""

import math
from dataclasses import dataclass

from tickseal.engine.delivery.buffered_wakeups import BufferedWakeups
from tickseal.engine.delivery.deliveries import Patience
from tickseal.engine.scheduling.flights import Flights
from tickseal.engine.scheduling.options import Bounds, Runtime
from tickseal.engine.scheduling.scheduler import Scheduler
from tickseal.engine.scheduling.tasks import Tasks

GLANCE_MS_MAX = 50  # between two looks for results, while the tick waits for the background
LINGER_MS_MAX = 3  # after a result, for others that could share its round


@dataclass
class Waiter:
    runtime: Runtime
    bounds: Bounds
    scheduler: Scheduler
    flights: Flights
    tasks: Tasks
    wakeups: BufferedWakeups

    def wait(self, poll_at: int, round_began_at: int | None, *, is_open: bool) -> None:
        """Collect the results and deliveries that have come, and wait for one if there is nothing to do."""
        ledger, deliveries = self.runtime.ledger, self.tasks.deliveries
        if not (self.flights or deliveries.is_pending):
            return
        now = ledger.clock.now_ms()
        is_busy = (
            self.tasks.are_waiting
            or self.scheduler.has_use_for_a_round(now, is_open=is_open)
            or (round_began_at is not None and self.scheduler.lacking)
        )
        wait_ms = 0 if is_busy else self._free_ms(now, poll_at, is_open=is_open)
        if deliveries.is_pending:
            self._wait_for_background(min(wait_ms, self.bounds.ends_at - now))
            self.tasks.take_reports(deliveries.collect(self._patience(now)))
            return
        if self.wakeups.is_pending:
            self._wait_for_background(wait_ms)
        else:
            self.flights.collect(wait_ms)
        if round_began_at is not None:
            self._linger(min((now - round_began_at) // 3, LINGER_MS_MAX, int(ledger.store.write_ms)))

    def _free_ms(self, now: int, poll_at: int, *, is_open: bool) -> int:
        """How long the tick has nothing to do, unless a call or a delivery ends."""
        permit_at = self.runtime.throttles.next_at if is_open else None
        times = poll_at, self.scheduler.timer_at, math.inf if permit_at is None else permit_at
        return max(1, int(min(*times, now + self.runtime.ledger.store.poll_ms) - now))

    def _patience(self, now: int) -> Patience:
        bounds, options = self.bounds, self.bounds.options
        is_over = self.runtime.ledger.clock.now_ms() >= bounds.ends_at
        return Patience(
            options.max_ms, is_over, options.should_stop(), self.scheduler.is_crowded and bounds.is_open(now)
        )

    def _linger(self, wait_ms_max: int) -> None:
        """Wait a moment for more results to share the next round, which is worth it on a slow store."""
        until = self.runtime.ledger.clock.now_ms() + wait_ms_max
        while self.flights and (wait_ms := until - self.runtime.ledger.clock.now_ms()) > 0:
            if not self.flights.collect(wait_ms):
                return

    def _wait_for_background(self, wait_ms: int) -> None:
        """Wait until a background thread or a handler call ends.

        No single system call waits for both, so this waits for the threads and polls the calls in between.
        """
        waited_ms = 0
        while not (self.flights and self.flights.collect(0)) and waited_ms < wait_ms:
            glance_ms = min(1 + waited_ms // 4, GLANCE_MS_MAX) if self.flights else wait_ms
            if self.runtime.background.wait(glance_ms):
                return
            waited_ms += glance_ms

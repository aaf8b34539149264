"""Which runs a tick holds, and how it shares its steps and processes among them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tickseal.engine.scheduling.held_run import HeldRun
from tickseal.engine.scheduling.ready_queue import ReadyQueue
from tickseal.store.port import RunKey

RUNS_FOR_EACH_PROCESS = 6
# While others wait, a run goes to the back of the queue after this many steps or this long.
SLICE_STEPS = 100
SLICE_MS = 5_000


class Allotment(NamedTuple):
    """What one run may start in one round."""

    held: HeldRun
    steps: int
    processes: int


@dataclass
class _Slice:
    """A run's time among the active ones, since it last came from the queue."""

    held: HeldRun
    began_at: int
    steps: int = 0
    last_turn_at: int = 0


class Scheduler:
    def __init__(
        self,
        queue: ReadyQueue,
        hold: Callable[[RunKey], HeldRun],
        *,
        max_steps: int,
        processes: int,
        poll_ms: int,
    ) -> None:
        self._queue = queue
        self._hold = hold
        self._poll_ms = poll_ms
        self._runs_max = max(32, RUNS_FOR_EACH_PROCESS * processes)
        self._slice_steps = max(1, min(SLICE_STEPS, max_steps // 8))
        self._admit_at = 0
        self._active: dict[RunKey, _Slice] = {}
        self._sent_back: dict[RunKey, HeldRun] = {}  # in the queue again, and not parked
        self._suspended: dict[RunKey, HeldRun] = {}  # let go after a fault, perhaps with unrecorded results

    @property
    def is_idle(self) -> bool:
        return not self._active

    @property
    def lacks_room(self) -> bool:
        """Whether runs wait in the queue because most of this tick's places are taken."""
        return len(self._queue) > 0 and len(self._active) > self._runs_max // 2

    def active(self) -> Iterator[HeldRun]:
        return (each.held for each in self._active.values())

    def admit(self, now: int, *, is_open: bool) -> None:
        """Move runs from the ready queue to the active ones, while there is room.

        Once the tick may start no more steps, it takes only the runs that it sent to the back of the queue,
        as it must still park those.
        """
        if not is_open:
            self._active |= {key: _Slice(held, now) for key, held in self._sent_back.items()}
            self._sent_back.clear()
        elif self._can_admit(now):
            self._admit_at = now + self._poll_ms
            while self._queue and len(self._active) < self._runs_max:
                key = self._queue.take()
                held = self._sent_back.pop(key, None) or self._suspended.pop(key, None) or self._hold(key)
                self._active[key] = _Slice(held, now)

    def allot(self, now: int, steps_left: int, free: int, *, is_open: bool) -> list[Allotment]:
        """Choose the runs for the next round, and divide the steps and the free processes among them."""
        slices = [
            each
            for each in self._active.values()
            if each.held.lacks in ("steps", "processes") or each.held.needs_turn(now)
        ]
        # A run with a result goes first, so it gets its process back and its next lease shares that record.
        if len(slices) > 1:
            slices.sort(key=lambda each: not each.held.has_results)
        is_crowded = len(slices) > 1 or len(self._queue) > 0
        steps_each = min(max(1, steps_left // max(1, len(slices))), SLICE_STEPS)
        processes_each = max(1, free // max(1, len(slices)))
        allotments = []
        for each in slices:
            held, yields = each.held, is_open and is_crowded and self._is_used_up(each, now)
            steps = 0 if yields else min(steps_each, steps_left)
            processes = min(processes_each, free, steps)
            can_start = processes if held.lacks == "processes" else steps
            must_park = not (is_open or held.has_calls or held.outbox.in_background)
            if yields and not (held.has_calls or held.has_results or held.outbox.delivered):
                self._sent_back[held.key] = self._active.pop(held.key).held
                self._queue.send_back(held.key)
            elif can_start or must_park or held.needs_turn(now):
                steps_left, free = steps_left - steps, free - processes
                allotments.append(Allotment(held, steps, processes))
                each.last_turn_at = now
        return allotments

    def count_steps(self, key: RunKey, steps: int) -> None:
        self._active[key].steps += steps

    def has_use_for_a_round(self, now: int, free: int) -> bool:
        """Whether some run could get further with no new result."""
        return self._can_admit(now) or any(
            held.lacks == "steps" or (free and held.lacks) or held.outbox.delivered or held.must_be_read
            for held in self.active()
        )

    def wake(self, keys: Iterable[RunKey]) -> None:
        """Queue these runs, and have any that are held read again, as someone else has written to them."""
        for key in keys:
            self._queue.add(key)
            self.mark_stale(key)

    def mark_stale(self, key: RunKey) -> None:
        if held := (self._active[key].held if key in self._active else self._sent_back.get(key)):
            held.mark_stale()

    def mark_quiet_runs_stale(self, now: int) -> None:
        """Have each run that has had no turn for `poll_ms` read again, so that it notices a cancel or a vote.

        A run that keeps writing needs no such read: it finds out when it loses an append.
        """
        for each in self._active.values():
            if each.last_turn_at <= now - self._poll_ms:
                each.held.mark_stale()

    def release(self, key: RunKey, due_at: int | None, barred_until: float | None = None) -> None:
        del self._active[key]
        self._queue.release(key, due_at, barred_until)

    def suspend(self, key: RunKey, due_at: int | None, until: int) -> None:
        """Let a run go for a while, but keep its results."""
        self._suspended[key] = self._active[key].held
        self.release(key, due_at, until)

    def _can_admit(self, now: int) -> bool:
        """Whether to take runs from the queue now.

        They are taken in batches, as a round that loads any run needs two more round trips to the store.
        """
        room = self._runs_max - len(self._active)
        return len(self._queue) > 0 and room >= (1 if now >= self._admit_at else self._runs_max // 2)

    def _is_used_up(self, each: _Slice, now: int) -> bool:
        return each.steps >= self._slice_steps or (each.steps > 0 and now - each.began_at >= SLICE_MS)

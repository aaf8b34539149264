"""Which runs a tick holds, and how it shares its steps and processes among them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tickseal.engine.scheduling.held_run import Drive
from tickseal.engine.scheduling.ready_queue import Line
from tickseal.store.port import RunKey

RUNS_FOR_EACH_PROCESS = 6
# While others wait, a run goes to the back of the line after this many steps or this long.
SHARE_STEPS = 100
SHARE_MS = 5_000


class Portion(NamedTuple):
    """What one run may start in one round."""

    drive: Drive
    steps: int
    processes: int


class Roster:
    def __init__(
        self,
        line: Line,
        new_drive: Callable[[RunKey], Drive],
        *,
        max_steps: int,
        processes: int,
        poll_ms: int,
    ) -> None:
        self._line = line
        self._new_drive = new_drive
        self._poll_ms = poll_ms
        self._runs_max = max(32, RUNS_FOR_EACH_PROCESS * processes)
        self._share_steps = max(1, min(SHARE_STEPS, max_steps // 8))
        self._admit_at = 0
        self.active: dict[RunKey, Drive] = {}
        self._resting: dict[RunKey, Drive] = {}  # sent back down the line, and not parked
        self._troubled: dict[RunKey, Drive] = {}  # let go after a fault, perhaps with results in hand

    def admit(self, now: int, *, is_open: bool) -> None:
        if not is_open:  # those at rest have only to be parked
            self.active |= self._resting
            self._resting.clear()
        elif self._can_admit(now):
            self._admit_at = now + self._poll_ms
            while self._line and len(self.active) < self._runs_max:
                key = self._line.take()
                drive = self.active[key] = self._drive_for(key)
                drive.steps, drive.fronted_at = 0, now

    def portions(self, now: int, steps_left: int, free: int, *, is_open: bool) -> list[Portion]:
        """A run with a result goes first and keeps its process, so its next lease shares that record."""
        drives = [d for d in self.active.values() if d.lacks in ("steps", "processes") or d.has_news(now)]
        if len(drives) > 1:
            drives.sort(key=lambda drive: not drive.results)
        is_crowded = len(drives) > 1 or len(self._line) > 0
        steps_each = min(max(1, steps_left // max(1, len(drives))), SHARE_STEPS)
        processes_each = max(1, free // max(1, len(drives)))
        portions = []
        for drive in drives:
            yields = is_open and is_crowded and self._has_had_its_share(drive, now)
            steps = 0 if yields else min(steps_each, steps_left)
            processes = min(processes_each, free, steps)
            can_start = processes if drive.lacks == "processes" else steps
            if yields and not (drive.flying or drive.results or drive.outbox.delivered):
                key = drive.journal.key
                self._resting[key] = self.active.pop(key)
                self._line.send_back(key)
            elif (
                can_start or drive.has_news(now) or not (is_open or drive.flying or drive.outbox.with_courier)
            ):
                steps_left, free = steps_left - steps, free - processes
                portions.append(Portion(drive, steps, processes))
                drive.last_turn_at = now
        return portions

    @property
    def lacks_room(self) -> bool:
        """Whether runs wait in the line because most of this tick's places are taken."""
        return len(self._line) > 0 and len(self.active) > self._runs_max // 2

    def has_use_for_a_round(self, now: int, free: int) -> bool:
        """Whether one could get further with no new result."""
        return self._can_admit(now) or any(
            drive.lacks == "steps" or (free and drive.lacks) or drive.outbox.delivered or drive.is_stale
            for drive in self.active.values()
        )

    def wake(self, keys: Iterable[RunKey]) -> None:
        """These runs have been written to."""
        for key in keys:
            self._line.add(key)
            if drive := self.active.get(key) or self._resting.get(key):
                drive.is_stale = True

    def suspect_quiet_runs(self, now: int) -> None:
        """A run that writes learns of a cancel or a vote by losing an append. The others must look."""
        for drive in self.active.values():
            drive.is_stale |= drive.last_turn_at <= now - self._poll_ms

    def release(self, key: RunKey, due_at: int | None, barred_until: float | None = None) -> None:
        del self.active[key]
        self._line.release(key, due_at, barred_until)

    def suspend(self, key: RunKey, due_at: int | None, until: int) -> None:
        """Let a run go for a while, but keep what it holds."""
        self._troubled[key] = self.active[key]
        self.release(key, due_at, until)

    def _can_admit(self, now: int) -> bool:
        """Runs are taken in batches, as a round that loads one takes two more round trips."""
        room = self._runs_max - len(self.active)
        return len(self._line) > 0 and room >= (1 if now >= self._admit_at else self._runs_max // 2)

    def _drive_for(self, key: RunKey) -> Drive:
        for kept in (self._resting, self._troubled):
            if key in kept:
                return kept.pop(key)
        return self._new_drive(key)

    def _has_had_its_share(self, drive: Drive, now: int) -> bool:
        return drive.steps >= self._share_steps or (drive.steps > 0 and now - drive.fronted_at >= SHARE_MS)

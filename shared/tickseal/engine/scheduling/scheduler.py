"""Which runs a tick holds, which of them have a turn in the next round, and who is first for scarce room.

The work of a round follows the runs that take part in it, however many others wait for their calls.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from heapq import heapify, heappop, heappush
from itertools import chain, islice
from typing import NamedTuple

from msgspec import Struct

from tickseal.engine.scheduling.held_run import HeldRun
from tickseal.engine.scheduling.ready_queue import Lane, ReadyQueue
from tickseal.engine.scheduling.room import Room, RunRoom
from tickseal.run.attempts import Group
from tickseal.store.port import RunKey

# A run is **idle** while it is held and has no call in flight. These bound how many there are.
IDLE_IN_A_LANE_MAX = 64
IDLE_MAX = 1_024
# A run that has had this many steps, or this long, lets those go first that wait.
SLICE_STEPS = 100
SLICE_MS = 5_000
LANE_PATIENCE_MS = 1_000  # after this long with no call, a lane goes before others that have as few
REREADS_IN_A_POLL = 32


class Allotment(Struct):
    """What one run may start in one round."""

    held: HeldRun
    steps: int
    room: RunRoom


class _Claim(NamedTuple):
    """A run's wish for a place for one call."""

    held: HeldRun
    group: Group | None


class Scheduler:
    def __init__(
        self, queue: ReadyQueue, hold: Callable[[RunKey, Lane], HeldRun], *, max_steps: int, poll_ms: int
    ) -> None:
        self._queue = queue
        self._hold = hold
        self._poll_ms = poll_ms
        self._slice_steps = max(1, min(SLICE_STEPS, max_steps // 8))
        self._admit_at = 0
        self.active: dict[RunKey, HeldRun] = {}  # the one whose last turn is oldest comes first
        self._sent_back: dict[RunKey, HeldRun] = {}  # in the queue again, and not parked
        self._suspended: dict[RunKey, HeldRun] = {}  # let go after a fault, perhaps with unrecorded results
        # These dicts are ordered sets.
        self._eager: dict[HeldRun, None] = {}  # those that want a turn
        self._follow_ups: dict[HeldRun, None] = {}  # those of them that a delivery has just woken
        self._lines: dict[tuple[Lane, Group | None], dict[HeldRun, None]] = {}  # those that lack room
        self._idle: dict[Lane, set[HeldRun]] = defaultdict(set)
        self._idle_count = 0
        self._calls: Counter[Lane] = Counter()  # in flight
        self._called_at: dict[Lane, int] = {}  # when a call of the lane last began or ended
        self.timer_at = math.inf  # no active run has an earlier timer

    @property
    def is_crowded(self) -> bool:
        """Whether runs wait in the queue because of how many are idle."""
        return any(self._room_in(lane) < IDLE_IN_A_LANE_MAX // 2 for lane in self._queue.lanes)

    @property
    def lacking(self) -> set[Group | None]:
        """The groups for which some run lacks room."""
        return {group for _, group in self._lines}

    def has_use_for_a_round(self, now: int, *, is_open: bool) -> bool:
        return bool(self._eager or self.timer_at <= now or (is_open and self._open_lanes(now)))

    # Taking runs, and letting them go.

    def admit(self, now: int, turns_max: int, *, is_open: bool) -> None:
        """Move runs from the ready queue to the active ones, a lane at a time, while there is room.

        Once the tick may start no more steps, it takes only the runs that it must still park.
        """
        if not is_open:
            for held in self._sent_back.values():
                self._activate(held, now)
            for line in self._lines.values():
                self._eager |= line
            self._sent_back.clear()
            self._lines.clear()
            return
        # Even under a flood of results some runs are taken, so that a new workflow does not wait for its end.
        left = max(turns_max - len(self._eager), 1)
        lanes = deque(self._open_lanes(now))
        self._admit_at = now + self._poll_ms if lanes else self._admit_at
        while lanes and left:
            self._take(self._queue.take(lane := lanes.popleft()), lane, now)
            left -= 1
            if lane in self._queue.lanes and self._room_in(lane) > 0:
                lanes.append(lane)

    def release(self, held: HeldRun, due_at: int | None, barred_until: float | None = None) -> None:
        self._deactivate(held)
        self._queue.release(held.key, held.lane, due_at, barred_until)

    def suspend(self, held: HeldRun, due_at: int | None, until: int) -> None:
        """Let a run go for a while, but keep its results."""
        self._suspended[held.key] = held
        self.release(held, due_at, until)

    def _open_lanes(self, now: int) -> list[Lane]:
        """Runs are taken in batches, as a round that loads any needs two more round trips to the store."""
        least = 1 if now >= self._admit_at else IDLE_IN_A_LANE_MAX // 2
        return [lane for lane in self._queue.lanes if self._room_in(lane) >= least]

    def _room_in(self, lane: Lane) -> int:
        return min(IDLE_IN_A_LANE_MAX - len(self._idle.get(lane, ())), IDLE_MAX - self._idle_count)

    def _take(self, key: RunKey, lane: Lane, now: int) -> None:
        known = self._sent_back.pop(key, None) or self._suspended.pop(key, None)
        self._activate(known or self._hold(key, lane), now)

    def _activate(self, held: HeldRun, now: int) -> None:
        self.active[held.key] = held
        self._eager[held] = None
        held.begin_slice(now)
        self._set_idle(held, not held.calls)

    def _deactivate(self, held: HeldRun) -> None:
        del self.active[held.key]
        self._eager.pop(held, None)
        self._follow_ups.pop(held, None)
        self._leave_line(held)
        self._set_idle(held, False)

    def _set_idle(self, held: HeldRun, is_idle: bool) -> None:
        idle = self._idle[held.lane]
        self._idle_count += is_idle - (held in idle)
        (idle.add if is_idle else idle.discard)(held)

    # What happens to them.

    def want_turn(self, held: HeldRun) -> None:
        if self.active.get(held.key) is held:
            self._eager[held] = None

    def count_call(self, held: HeldRun, change: int, now: int) -> None:
        self._calls[held.lane] += change
        self._called_at[held.lane] = now

    def wake(self, keys: Iterable[RunKey], lane: Lane | None = None) -> None:
        """Queue these runs, and have any that are held read again, as someone else has written to them."""
        for key in keys:
            self._queue.add(key, lane)
            self.mark_stale(key)

    def follow_up(self, keys: Iterable[RunKey], lane: Lane, now: int) -> None:
        """Wake these runs, and give them the next round if their lane has room to spare.

        So a child's end leads on to its parent's next call while other runs' results are being recorded.
        Otherwise all would go through each stage together, and no wait would overlap any work.
        """
        for key in keys:
            if self._room_in(lane) > IDLE_IN_A_LANE_MAX // 4 and self._queue.claim(key):
                self._take(key, lane, now)
            else:
                self.wake([key], lane)
            if held := self.active.get(key):
                self._follow_ups[held] = None

    def mark_stale(self, key: RunKey) -> None:
        if held := self.active.get(key) or self._sent_back.get(key):
            held.mark_stale()
            self.want_turn(held)

    def distrust(self, key: RunKey) -> None:
        """A delivery to this run has failed, and may have left its journal ahead of the store."""
        if held := self.active.get(key) or self._sent_back.get(key) or self._suspended.get(key):
            held.forget()
            self.want_turn(held)

    def mark_quiet_runs_stale(self, now: int) -> None:
        """Have the runs that have had no turn for longest read again, so that they notice a cancel or a vote.

        A run that keeps writing needs no such read: it finds out when it loses an append. The more runs there
        are, the longer each goes unread, so that reading them takes a bounded part of the tick.
        """
        quiet_ms = self._poll_ms * max(1, len(self.active) // REREADS_IN_A_POLL)
        for held in list(islice(self.active.values(), 2 * REREADS_IN_A_POLL)):
            if held.last_turn_at <= now - quiet_ms:
                self.mark_stale(held.key)

    def after_turn(self, held: HeldRun, now: int, *, is_open: bool) -> None:
        """Put a run that is still held where it waits for its next turn."""
        self.timer_at = min(self.timer_at, held.timer_at)
        self._set_idle(held, not held.calls)
        lacks = held.lacks if is_open else None
        if lacks != "room" or held.line != (held.lane, held.group):
            self._leave_line(held)
        if lacks not in ("steps", "room"):
            return
        if self._may_be_sent_back(held, now):
            self._deactivate(held)
            self._sent_back[held.key] = held
            self._queue.send_back(held.key, held.lane)
        elif lacks == "steps":
            self._eager[held] = None
        elif held.line is None:
            held.line = held.lane, held.group
            self._lines.setdefault(held.line, {})[held] = None
            if self._is_used_up(held, now):
                held.begin_slice(now)

    def _leave_line(self, held: HeldRun) -> None:
        if held.line in self._lines:
            self._lines[held.line].pop(held, None)
            if not self._lines[held.line]:
                del self._lines[held.line]
        held.line = None

    def _may_be_sent_back(self, held: HeldRun, now: int) -> bool:
        """Whether it has had its slice, others of its lane are in the queue, and nothing keeps it here."""
        is_wanted_here = held.calls or held.can_deliver
        return not is_wanted_here and held.lane in self._queue.lanes and self._is_used_up(held, now)

    def _is_used_up(self, held: HeldRun, now: int) -> bool:
        steps = held.slice_steps
        return steps >= self._slice_steps or (steps > 0 and now - held.slice_began_at >= SLICE_MS)

    # A round.

    def allot(self, now: int, steps_left: int, room: Room, turns_max: int) -> list[Allotment]:
        """Choose the runs for the next round, and divide the steps and the room among them."""
        if self.timer_at <= now:
            self._eager |= dict.fromkeys(held for held in self.active.values() if held.timer_at <= now)
            timers = (held.timer_at for held in self.active.values() if held.timer_at > now)
            self.timer_at = min(timers, default=math.inf)
        first = chain(islice(self._follow_ups, turns_max), islice(self._eager, turns_max))
        rooms = {held: RunRoom(room, held.key) for held in first}
        if self._lines and steps_left:
            self._reserve(rooms, room, now, turns_max)
        room.turns = max(1, len(rooms))
        steps_each = min(max(1, steps_left // room.turns), SLICE_STEPS)
        allotments = []
        # The last steps go to the runs that have room for them, or two runs could each hold what the other
        # lacks for ever. Next is a run with a result, so that its next lease shares that record.
        for held in sorted(rooms, key=lambda held: (not rooms[held].has_reserved, not held.ended_groups)):
            makes_way = self._may_be_sent_back(held, now) and self._room_in(held.lane) <= 0
            steps = 0 if makes_way else min(steps_each, steps_left)
            steps_left -= steps
            self._eager.pop(held, None)
            self._follow_ups.pop(held, None)
            self.active[held.key], held.last_turn_at = self.active.pop(held.key), now
            allotments.append(Allotment(held, steps, rooms[held]))
        return allotments

    def _reserve(self, rooms: dict[HeldRun, RunRoom], room: Room, now: int, turns_max: int) -> None:
        """Give out scarce room a place at a time, each to the lane that has the fewest calls.

        Within a lane, a run whose call has ended keeps that place until its slice is used up.
        """
        claims: dict[Lane, deque[_Claim]] = defaultdict(deque)
        for held in rooms:
            if not self._is_used_up(held, now):
                claims[held.lane] += (_Claim(held, group) for group in held.ended_groups)
        keeping = {lane for lane, own in claims.items() if own}
        for (lane, group), line in self._lines.items():
            if room.has(group):
                claims[lane] += (_Claim(held, group) for held in islice(line, turns_max))

        def rank(lane: Lane) -> tuple[int, bool, bool, int, Lane]:
            called_at = self._called_at.get(lane, 0)
            return self._calls[lane], now - called_at < LANE_PATIENCE_MS, lane not in keeping, called_at, lane

        lanes = [rank(lane) for lane, own in claims.items() if own]
        heapify(lanes)
        while lanes and len(rooms) < 3 * turns_max:
            first = heappop(lanes)
            own = claims[first[-1]]
            held, group = own.popleft()
            if is_given := room.has(group):
                rooms.setdefault(held, RunRoom(room, held.key)).reserve(group)
                self._leave_line(held)
            if own:
                heappush(lanes, (first[0] + is_given, *first[1:]))

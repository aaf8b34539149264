"""The engine's background calls, with an actor in place of each thread."""

from simulation.scheduler import Broken
from tickseal.engine.delivery.background import Background


class ActorBackground(Background):
    """A call goes on when its tick has crashed, as one to another function does."""

    def __init__(self, scheduler):
        super().__init__()
        self._scheduler = scheduler

    def now_ms(self):
        return self._scheduler.now

    def start(self, lane, call):
        future = super().start(lane, call)
        future.add_done_callback(_pass_on_a_broken_promise)
        return future

    def wait(self, wait_ms):
        until, pause_ms = self._scheduler.now + wait_ms, 0
        while not (has_ended := super().wait(0)) and self._scheduler.now < until:
            self._scheduler.pause(min(pause_ms, until - self._scheduler.now))
            pause_ms = 2 * pause_ms + 1
        return has_ended

    def _spawn(self, work):
        self._scheduler.spawn(0, work)


def _pass_on_a_broken_promise(future):
    """The tick may have given up on the call, and would never see it."""
    if isinstance(future.exception(), Broken):
        raise future.exception()

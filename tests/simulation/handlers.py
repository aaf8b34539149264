"""The simulated deployment's handlers, and an executor that notes what each call saw and did."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from tickseal import Context, Pending, Permanent, Registry, RetryAfter
from tickseal.engine.execution.call import call
from tickseal.engine.execution.executor import BEGUN, Vacancy
from tickseal.engine.execution.protocol import BEGUN_TOO_LATE, TIMED_OUT, displaced, failure, parts_of

# By name: the tier, and whether it is idempotent.
HANDLERS = {
    "sim.read": ("T1", True),
    "sim.send": ("T1", False),
    "sim.pay": ("T2", True),
    "sim.wire": ("T2", False),
    "sim.launch": ("T3", True),
    "sim.undo": ("T1", True),
}
SHARED = ("sim.read", "sim.pay")
THROTTLED = ("sim.read", "sim.send")  # in some histories, to one call at a time and one in four seconds
BAIT = "${{ 1 + 1 }}"  # in every output, which must reach its readers as it is
_FATES = ("raises", "raises", "refuses", "defers", "polls", "polls", "hangs", "dies")


class Input(BaseModel):
    origin: str  # `run.id`, which a redrive keeps
    seen: dict[str, Any]  # how each step that it needs has ended
    item: int = -1


class ChangedInput(Input):
    extra: int = 0


class Config(BaseModel):
    workflow: str
    version: int


class Output(BaseModel):
    token: str  # names the one call that gave it
    bait: str = BAIT


@dataclass
class Call:
    token: str
    fate: str
    worker: str
    began_at: int
    ends_at: int
    is_shared: bool
    uses: str = ""
    is_changed: bool = False
    arguments: Any = None
    context: Any = None


_current = []  # the call that is being made


def _registry(changed=(), missing=()):
    registry = Registry()
    for name, (tier, idempotent) in HANDLERS.items():
        if name not in missing:
            registry.handler(
                name,
                version=1,
                effect="external",
                tier=tier,
                idempotent=idempotent,
                config=Config,
                shared=name in SHARED,
            )(_handler(name, name in changed))
    return registry


def _handler(name, is_changed):
    def handle(arguments: ChangedInput if is_changed else Input, context: Context) -> Output | Pending:
        noted = _current.pop()
        noted.uses, noted.is_changed, noted.arguments, noted.context = name, is_changed, arguments, context
        context.charge(1)
        match noted.fate:
            case "raises":
                raise ConnectionError
            case "refuses":
                raise Permanent("No.")
            case "defers":
                raise RetryAfter(2)
            case "polls":
                return Pending(3, noted.token)
        return Output(token=noted.token)

    return handle


REGISTRY = _registry()
WRONG_REGISTRIES = [_registry(changed=["sim.read", "sim.pay"]), _registry(missing=["sim.read", "sim.undo"])]


class Executor:
    """Calls go on, and are killed on time, while their tick is frozen. They die with it."""

    def __init__(self, history, registry, worker):
        self.worker = worker
        self.capacity = history.rng.choice([1, 2, 8])
        self.made = []  # in the current tick
        self._history = history
        self._registry = registry
        self._flying, self._news = [], []

    def vacancy(self):
        return Vacancy(1000, max(0, self.capacity - len(self._flying)))

    def cancel(self, ticket, *, ends_it):
        assert not ends_it  # none of these handlers is pure

    def send(self):
        pass

    def make_room(self, group):
        pass

    def submit(self, ticket, request, terms):
        history, timeout_ms = self._history, terms.timeout_ms
        rng, now = history.rng, history.scheduler.now
        header = parts_of(request)[0]
        history.seen.first_sent.setdefault((header.run_id, header.step), (self.worker, ticket.job.lease))
        if terms.permit_ms is not None and terms.permit_ms < 0:
            self._news.append((ticket, BEGUN_TOO_LATE))
            return
        fate = rng.choice(_FATES) if rng.random() < history.trouble else "succeeds"
        takes_ms = rng.choice([0, 5, 50, 50, 1500])
        if fate == "hangs" or takes_ms >= timeout_ms:
            fate, takes_ms = "hangs", timeout_ms
        token = f"<{len(history.seen.calls)}>" + "x" * 9000 * (rng.random() < 0.02)  # some need a blob
        noted = Call(token, fate, self.worker, now, now + takes_ms, terms.group is not None)
        _current.append(noted)
        reply = call(self._registry, request)
        if terms.permit_ms is not None:
            self._news.append((ticket, BEGUN))
        if fate == "dies" and noted.is_shared:
            reply = displaced("The process died.")
        elif fate in ("hangs", "dies"):
            reply = TIMED_OUT if fate == "hangs" else failure("crashed", "crash", "The process died.")
        history.seen.note_call(noted)
        self.made.append(noted)
        self._flying.append((noted, ticket, reply))

    def collect(self, wait_ms):
        if self._news:
            news, self._news = self._news, []
            return news
        scheduler = self._history.scheduler
        first_at = min(noted.ends_at for noted, _, _ in self._flying)
        scheduler.pause(max(0, min(wait_ms, first_at - scheduler.now)))
        ended = [each[1:] for each in self._flying if each[0].ends_at <= scheduler.now]
        self._flying = [each for each in self._flying if each[0].ends_at > scheduler.now]
        return ended

    def is_dead(self, worker):
        return worker in self._history.proven_dead

    def abort(self):
        for noted, _, _ in self._flying:
            if noted.ends_at > self._history.scheduler.now:
                noted.fate, noted.ends_at = "dies", self._history.scheduler.now
        self._flying, self._news = [], []

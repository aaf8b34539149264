"""Plays a transcript straight through `decide` and the fold, with no store, clock or handler.

A transcript is a program, a line of dashes, and commands. Each command starts with `>`, and is followed by
the events that it emits and the calls that it asks for. Lines that start with `#` are comments.
"""

import json
import shlex

from msgspec import Raw

from support.shop import sealed
from tickseal.base.durations import duration_ms
from tickseal.base.values import encoded
from tickseal.errors import TicksealError
from tickseal.program.compiled import Program
from tickseal.run import approvals, fold, inbox, lifecycle, resolutions, signals, snapshot
from tickseal.run.attempts import Need, Result
from tickseal.run.decide import Allowance, decide
from tickseal.run.encoding import decode, encode
from tickseal.run.events import RunStarted
from tickseal.run.fields import error
from tickseal.run.inheritance import take_up
from tickseal.run.inheritance.derive import Log, derive, matters
from tickseal.run.messages import Envelope, Message
from tickseal.run.paths import parse
from tickseal.run.refs import Inline
from tickseal.run.resolutions import Resolution
from tickseal.run.step import Vote
from tickseal.run.values import Values
from tickseal.run.view import View

CHILD = "name: child\nsteps:\n  a: {uses: shop.get_order@1}\n"
# Hashes, ids and whatever else a reader cannot check by eye.
HIDDEN = {
    "input_hash",
    "worker",
    "code",
    "idempotent",
    "binding",
    "request",
    "shown",
    "nonce",
    "pin",
    "actor",
}
HIDDEN |= {"starters", "identity", "page", "format", "child", "inheritance", "entry", "key", "asks_again"}
HIDDEN |= {"signal_ids", "effect"}


class Everything:
    """A deployment in which every step can run."""

    def obstacle(self, state, node):
        return None

    def is_idempotent(self, node):
        return node.is_idempotent

    def code_digest(self, node):
        return "code"

    def need_of(self, tenant, node):
        """A step whose id starts with `shared` or `throttled` is so."""
        return Need(
            (tenant,) if node.id.startswith("shared") else None, ("t",) * node.id.startswith("throttled")
        )


class Room:
    def __init__(self, places, permits):
        self.places, self.permits = places, permits

    def has_permit(self, throttle, timeout_ms):
        return self.permits > 0

    def take(self, need):
        self.places, self.permits = self.places - 1, self.permits - len(need.throttles)
        return self.places >= 0


def begun(text, run_id="r", *, archive=False, **fields):
    """The state of a run of this program after its first event, at time 0."""
    flow = sealed(text, sealed(CHILD))
    program = Program(flow.document, flow.seal)
    empty = Inline("hash", Raw(b"{}"))
    started = RunStarted(
        workflow="flow", version=1, seal=flow.seal, input=empty, nonce=run_id, actor="ada", **fields
    )
    state = fold.begin("default", run_id, started, 0, lambda *_: program, archive=archive)
    state.commit()
    return state


class Player:
    def __init__(self, text):
        self.text, self.log = text, []
        self.state, self.read_back = begun(text, archive=True), begun(text)
        self.values, self.now = Values("r", {}.__getitem__), 0

    def play(self, command):
        name, *words = shlex.split(command)
        if name == "after":
            self.now, name, words = self.now + duration_ms(words[0]), "tick", []
        if name == "redrive":
            name, words = "inherit", [self.begin_redrive(*words)]
        turn = fold.new_turn(self.state, self.values, self.now)
        try:
            extra = getattr(self, f"do_{name}")(turn, *words) or []
        except TicksealError as refusal:
            self.state.rollback()
            return [f"refused: {refusal}"]
        fold.end_record(self.state)
        self.state.commit()
        self.fold_again(turn.events)
        self.log += turn.events
        return [*(shown(json.loads(encode(event))) for event in turn.events), *extra] or ["(nothing)"]

    def fold_again(self, events):
        """A reader that starts from a snapshot and folds the stored events must come to the same state."""
        self.read_back = snapshot.restored(snapshot.snapshot_of(self.read_back), self.state.programs)
        for event in events:
            fold.apply(self.read_back, decode(encode(event), type(event)), self.now)
        fold.end_record(self.read_back)
        assert snapshot.snapshot_of(self.read_back) == snapshot.snapshot_of(self.state)

    def do_tick(self, turn, places="8", permits="0", results=()):
        allowance = Allowance("worker", 100, Room(int(places), int(permits)), turn.now + 10**9, 10**9)
        decision = decide(turn, results, Everything(), allowance)
        calls = [
            f"=> call {job.step}, attempt {job.attempt}, with {job.input_data.decode()}"
            for job in decision.jobs
        ]
        return calls + [f"=> it lacks {decision.lacks}"] * bool(decision.lacks)

    def do_result(self, turn, step, lease, outcome, data="{}"):
        if outcome in ("succeeded", "polled"):
            result = Result(parse(step), int(lease), outcome, "success", data.encode(), after_ms=5000)
        else:
            result = Result(parse(step), int(lease), outcome, error=error("exception", data))
        return self.do_tick(turn, results=[result])

    def do_vote(self, turn, step, approver, verdict, quorum="1"):
        asking = approvals.open_request(turn, step)
        approvals.vote(turn, asking, Vote(approver, verdict, ""), approver, int(quorum), {})

    def do_signal(self, turn, name, data, signal_id=None):
        signals.send(turn, name, json.loads(data), "ada", signal_id)

    def do_cancel(self, turn):
        lifecycle.cancel(turn, "ada", compensate=True)

    def do_resolve(self, turn, step, action, attempt=None):
        resolutions.resolve(turn, Resolution(step, action, "ada", attempt and int(attempt), None, None), None)

    def do_child(self, turn, step, number, message):
        """The child of this step sends its message of that number."""
        child = self.state.steps[step].call.child
        inbox.take(child, [Envelope(int(number), self.now, "run:r", decode(message.encode(), Message))], turn)

    def begin_redrive(self, old, new):
        """Go on in a redrive, with that edit to the program. Returns what it inherits."""
        log = Log(View(self.state, self.values), [event for event in self.log if matters(event)])
        tree = derive([log], None, lambda value: self.values.put(value, "A value"))
        edited, fields = self.text.replace(old, new), {"redrive_of": "r", "identity": self.state.run.identity}
        self.state, self.read_back = begun(edited, "r~r1", **fields), begun(edited, "r~r1", **fields)
        return tree

    def do_inherit(self, turn, tree):
        take_up.inherit(turn, self.values.put_declared(tree))

    def do_snapshot(self, turn):
        fold.take_snapshot(turn)

    def do_state(self, turn):
        steps = ", ".join(f"{path} {step.state}" for path, step in sorted(self.state.steps.items()))
        return [f"the run is {self.state.run.state}, and its state holds: {steps or 'no step'}"]


def shown(event):
    event |= event.pop("message", {}) if event["type"] == "message_sent" else {}
    words = [event.pop("type"), *([event.pop("step")] if "step" in event else [])]
    for name, value in event.items():
        if name == "to" and value.startswith("run:"):
            value = "its child"
        elif name in ("marks", "hold"):
            value = value["cause"] if name == "hold" else [mark[1] for mark in value]
        elif name == "steps" and isinstance(value, list):
            value = [each["path"] for each in value]
        elif isinstance(value, dict):
            value = value["value"] if value.get("kind") == "inline" else value.get("message", value)
        if name not in HIDDEN and value is not None and words[0] != "snapshot_taken":
            words.append(
                f"{name}={value if isinstance(value, str) and ' ' not in value else encoded(value).decode()}"
            )
    return " ".join(words)


def played(transcript):
    """The transcript, with what each command really gives in place of what is written under it."""
    program, dashes, script = transcript.partition("\n----\n")
    player, lines = Player(program), []
    for line in script.splitlines():
        if line.startswith(">"):
            lines += [line, *player.play(line[1:])]
        elif not line or line.startswith("#"):
            lines.append(line)
    return program + dashes + "\n".join(lines) + "\n"

"""A project under test: the real engine on a throwaway store, and a clock that jumps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self
from urllib.parse import urlsplit

from tickseal.base.clock import ManualClock
from tickseal.base.durations import duration_ms
from tickseal.catalog.registry import Registry
from tickseal.errors import Forbidden, InvalidInput, NotFound
from tickseal.operations.approval_models import ApprovalRequest
from tickseal.operations.definitions import Given
from tickseal.operations.engine import Engine
from tickseal.operations.models import WorkflowRun
from tickseal.operations.session import Session
from tickseal.operations.ticks import LONG_TICK
from tickseal.run import outlook
from tickseal.run.fields import Action
from tickseal.settings import SETTINGS_FILE, Settings, load_settings
from tickseal.store import open_store
from tickseal.testing.folder import registry_in, without_chat
from tickseal.testing.inline import InlineExecutor
from tickseal.testing.server import Service, serving
from tickseal.testing.stubs import Call, Stubs

TESTER = "local:tickseal-test"


class Project:
    """Each method that changes something then runs all that is due, with no jump of the clock."""

    def __init__(
        self,
        folder: str | PathLike[str] = ".",
        registry: Registry | None = None,
        *,
        settings: Settings | None = None,
        policy: bool = True,
        start: str = "2030-01-01T00:00:00Z",
    ) -> None:
        self.folder = Path(folder).resolve()
        self.clock = ManualClock(start)
        settings = without_chat(load_settings(self.folder / SETTINGS_FILE) if settings is None else settings)
        settings.fetch.private_hosts.clear()
        if not policy:
            settings.approvals.clear()
        with ExitStack() as stack:
            if registry is None:
                registry = stack.enter_context(registry_in(self.folder, settings.handlers))
            scratch = stack.enter_context(TemporaryDirectory(prefix="tickseal-"))
            self._store, vault = open_store(f"{scratch}/state.db")
            self._stubs = Stubs(registry, self.clock)
            executor = InlineExecutor(self._stubs.answer, self.clock, settings)
            engine = Engine(self._store, vault, registry, settings, self.clock, executor, is_local=True)
            self._reader = Session(self._store, vault, registry, settings, self.clock, is_local=True)
            self.engine = stack.enter_context(engine.acting(actor=TESTER))
            for connection in settings.connections.values():
                if connection.secret:
                    self.secret(connection.secret)
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self.clock.now_ms() / 1000, UTC)

    def publish(self, *programs: Given) -> None:
        """Paths within the project, or dicts. A child comes before its parent."""
        for program in programs:
            self.engine.publish(program if isinstance(program, dict) else self.folder / program)

    def secret(self, reference: str, value: str = "test-secret") -> None:
        self.engine.set_secret(reference, value)

    def serve(self, service: Service) -> str:
        """The URL of a loopback server that answers each request with this function."""
        url = self._stack.enter_context(serving(service, self._stubs.fail))
        self.engine.settings.fetch.private_hosts.append(urlsplit(url).netloc)
        return url

    def connect(self, name: str, to: Service | str) -> None:
        """Point a connection at a URL, or at a function to serve. Its other settings stay."""
        connections = self.engine.settings.connections
        if name not in connections:
            raise NotFound(f"There is no connection {name!r:.70}. Add it to [connections] in tickseal.toml.")
        url = to if isinstance(to, str) else self.serve(to)
        connections[name] = connections[name].model_copy(update={"url": url})
        self._stubs.connected.add(name)

    def stub(self, handler: str, *answers: Any, step: str | None = None) -> None:
        """Answer the handler's calls in turn, and all later ones like the last."""
        self._stubs.add_stub(handler, step, answers)

    def calls(self, handler: str | None = None) -> list[Call]:
        """Every attempt and poll so far, stubbed or not, in order."""
        wanted = None if handler is None else self._stubs.named(handler)
        return [call for call in self._stubs.calls if wanted is None or call.uses in wanted]

    def start(self, workflow: str, input: Any = None, id: str | None = None, by: str | None = None) -> str:
        run_id = self._as(by).start(workflow, input, id)
        self._settle()
        return run_id

    def status(self, run_id: str) -> WorkflowRun:
        return self.engine.status(run_id)

    def advance(self, duration: str | float = 0) -> None:
        """Let this much time pass. Everything that falls due runs at its own time."""
        until = self.clock.now_ms() + duration_ms(duration)
        self._settle()
        while self._jump(until):
            pass
        self.clock.sleep_ms(max(0, until - self.clock.now_ms()))

    def drive(self, run_id: str) -> WorkflowRun:
        """Let time pass until the run ends, or it or a child waits for anything but a timer or a retry."""
        until = self.clock.now_ms() + duration_ms("365000d")
        self._settle()
        while (
            (reasons := set(self._reasons(run_id)))
            and reasons <= {"timer", "retry", "throttled"}
            and self._jump(until)
        ):
            pass
        return self.status(run_id)

    def run(self, workflow: str, input: Any = None, id: str | None = None) -> WorkflowRun:
        return self.drive(self.start(workflow, input, id))

    def approve(
        self, run_id: str, step: str, by: str | Sequence[str] = (), comment: str = ""
    ) -> ApprovalRequest:
        """Vote as each of these people. With none named, as many approvers vote as the policy needs."""
        return self._vote("approve", run_id, step, by, comment)

    def reject(
        self, run_id: str, step: str, by: str | Sequence[str] = (), comment: str = ""
    ) -> ApprovalRequest:
        return self._vote("reject", run_id, step, by, comment)

    def signal(self, run_id: str, name: str, data: Any = None) -> None:
        self.engine.signal(run_id, name, data)
        self._settle()

    def cancel(self, run_id: str, compensate: bool = True) -> None:
        self.engine.cancel(run_id, compensate=compensate)
        self._settle()

    def redrive(self, run_id: str, version: int | None = None, by: str | None = None) -> str:
        """Take up a failed run, on its own version or on that one. Gives the new run's id."""
        new = self._as(by).redrive(run_id, version)
        self._settle()
        return new.run_id

    def resolve(
        self,
        run_id: str,
        step: str,
        action: Action,
        output: Any = None,
        port: str | None = None,
        effect: str | None = None,
    ) -> None:
        """Settle a step that waits as `outcome_unknown` or `changed`, at its present attempt."""
        attempt = next((wait.attempt for wait in self.status(run_id).waiting_for if wait.step == step), None)
        self.engine.resolve(run_id, step, action, output, port, attempt, effect)
        self._settle()

    def _settle(self) -> None:
        while self.engine.run_workflow_tick(LONG_TICK.max_steps, LONG_TICK.max_ms / 1000).more:
            pass

    def _jump(self, until: int) -> bool:
        """To the next due time, if one comes by then."""
        now = self.clock.now_ms()
        # What is still due after settling cannot move, and must not hide what comes after it.
        stuck = len(self._store.due(now, LONG_TICK.max_steps))
        coming = self._store.due(until, stuck + 1)[stuck:]
        if coming:
            self.clock.sleep_ms(coming[0].due_at - now)
            self._settle()
        return bool(coming)

    def _reasons(self, run_id: str) -> Iterator[str]:
        """What the run and its children wait for. A status would read the whole log at every jump."""
        state = self._reader.journal(run_id).state
        for step, reason in outlook.waits(state, state.steps.values()):
            child = step.call.child if step and reason == "child" else None
            yield from self._reasons(child) if child else [reason]

    def _vote(
        self, how: str, run_id: str, step: str, by: str | Sequence[str], comment: str
    ) -> ApprovalRequest:
        asked = next(
            (each for each in self.engine.approvals(run_id, limit=None).items if each.step == step), None
        )

        def vote(person: str | None) -> ApprovalRequest:
            cast = getattr(self._as(person), how)
            request: ApprovalRequest = cast(run_id, step, comment, asked.request if asked else None)
            return request

        people = [by] if isinstance(by, str) else list(by)
        settings = self.engine.settings
        if people or not settings.approvals:
            request = [vote(person) for person in people or [TESTER]][-1]
        else:
            request = self._first_verdict(
                vote, step, {each.approver for each in asked.votes} if asked else set()
            )
        self._settle()
        return request

    def _first_verdict(
        self, vote: Callable[[str], ApprovalRequest], step: str, voted: set[str]
    ) -> ApprovalRequest:
        for name, person in self.engine.settings.people.items():
            if name not in voted and person.identities():
                with suppress(Forbidden):
                    request = vote(name)
                    if request.verdict:
                        return request
        raise Forbidden(f"Too few people may decide step {step}. See [approvals] in tickseal.toml.")

    def _as(self, who: str | None) -> Engine:
        """A name from `[people]`, a whole identity like `slack:T1/U1`, or else a login name."""
        if who is None or ":" in who:
            return self.engine.acting(actor=who)
        person = self.engine.settings.people.get(who)
        if person is None or not self.engine.settings.approvals:
            return self.engine.acting(actor=f"local:{who}")
        if not person.identities():
            raise InvalidInput(f"{who} has no identity. Give one under [people.{who}] in tickseal.toml.")
        return self.engine.acting(actor=person.identities()[0])

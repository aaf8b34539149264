import subprocess
import sys
from datetime import timedelta

import pytest
from pydantic import BaseModel

from tickseal import Context, Pending, Permanent, Registry, Settings
from tickseal.errors import Forbidden, NotFound
from tickseal.testing import CRASH, LOST, REAL, TIMEOUT, Port, Project

registry = Registry()


class Number(BaseModel):
    n: int


class Missing(BaseModel):
    pass


@registry.handler("m.double", version=1, effect="pure")
def double(args: Number, ctx: Context) -> Number:
    return Number(n=args.n * 2)


@registry.handler("m.find", version=1, effect="pure", ports={"found": Number, "missing": Missing})
def find(args: Number, ctx: Context) -> Number | Missing:
    return args


@registry.handler("m.send", version=1, effect="external", tier="T1", idempotent=False, secrets=["key"])
def send(args: Number, ctx: Context) -> Number:
    return Number(n=len(ctx.secrets["key"]))


DOUBLE = {"uses": "m.double@1", "with": {"n": 2}}
SEND = {"uses": "m.send@1", "with": {"n": 2}, "secrets": {"key": "m/key"}}
ASK = {"uses": "core.approval@1", "with": {"message": "Go?"}, "config": {"tier": "T3"}}


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path, registry) as project:
        yield project


def run(project, **steps):
    project.publish({"name": "flow", "steps": steps})
    return project.run("flow")


def policy(**more):
    people = {"guest": {"local": "g"}, "lead": {"slack": "T1/U1"}, "oncall": {"local": "o"}}
    return Settings.model_validate(
        {"people": people, "approvals": {"T3": {"approvers": ["lead", "oncall"], **more}}}
    )


@pytest.mark.parametrize(
    ("answers", "n", "calls"),
    [
        ([REAL], 4, 1),
        ([{"n": 7}], 7, 1),
        ([Number(n=7)], 7, 1),
        ([lambda args, ctx: {"n": args.n + ctx.attempt}], 3, 1),
        ([OSError("down"), ValueError, REAL], 4, 3),
        ([TIMEOUT, CRASH, {"n": 7}], 7, 3),
        ([Pending(after=86_400)] * 5 + [REAL], 4, 6),
    ],
)
def test_a_stub_answers_in_turn(project, answers, n, calls):
    project.stub("m.double", *answers)
    assert run(project, a=DOUBLE).steps["a"].output == {"n": n}
    assert [call.input for call in project.calls("m.double@1")] == [{"n": 2}] * calls


@pytest.mark.parametrize(
    ("answer", "kind"),
    [({"n": "x"}, "output"), (Missing(), "output"), (Permanent("No."), "permanent"), (CRASH, "crash"),
     (TIMEOUT, "timeout"), (Port("success", {}), "permanent"), (Port("other"), "permanent")],
)  # fmt: skip
def test_a_stub_fails_as_its_handler_would(project, answer, kind):
    project.stub("m.double", answer)
    status = run(project, a=DOUBLE)
    assert (status.state, status.steps["a"].error.kind) == ("failed", kind)


def test_a_stub_can_pick_a_port_for_one_step(project):
    project.stub("m.find", Port("missing"), step="b")
    steps = run(project, **{name: DOUBLE | {"uses": "m.find@1"} for name in "ab"}).steps
    assert (steps["a"].port, steps["b"].port) == ("found", "missing")


def test_a_misspelt_handler_is_refused(project):
    for use in (lambda: project.stub("m.dubble", None), lambda: project.calls("m.dubble")):
        with pytest.raises(NotFound, match=r"m\.double@1"):
            use()


def test_an_assertion_in_a_stub_fails_the_test_and_not_the_step(project):
    def picky(args, ctx):
        assert args.n == 3

    project.stub("m.double", picky)
    with pytest.raises(AssertionError):
        run(project, a=DOUBLE | {"optional": True})


def test_a_fault_in_a_served_function_fails_the_test(project):
    import urllib3

    url = project.serve(lambda request: request.json()["absent"])
    project.stub("m.double", lambda args, ctx: {"n": urllib3.request("POST", url, json={}).status})
    with pytest.raises(KeyError, match="absent"):
        run(project, a=DOUBLE)


def test_a_secret_unblocks_a_step_and_a_lost_reply_leaves_its_outcome_unknown(project):
    project.stub("m.send", LOST)
    status = run(project, a=SEND)
    assert [wait.reason for wait in status.waiting_for] == ["blocked"]
    began = project.now
    project.secret("m/key")
    assert [wait.reason for wait in project.drive(status.run_id).waiting_for] == ["outcome_unknown"]
    assert (len(project.calls()), project.now - began) == (1, timedelta(seconds=60))


def test_each_timer_fires_at_its_own_time_and_a_signal_ends_a_wait(project):
    began = project.now
    status = run(
        project,
        wait={"uses": "core.wait@1", "config": {"signal": "go"}},
        nap={"uses": "core.sleep@1", "with": {"for": "3d"}},
        a=DOUBLE | {"needs": "nap"},
        b=DOUBLE | {"needs": "wait"},
    )
    project.advance("7d")
    project.signal(status.run_id, "go")
    assert [call.at - began for call in project.calls()] == [timedelta(days=3), timedelta(days=7)]
    assert project.engine.audit_verify(status.run_id).state == "completed"


def test_votes_pass_the_policy():
    with Project(".", registry, settings=policy()) as project:
        run_id = run(project, ask=ASK).run_id
        with pytest.raises(Forbidden):
            project.approve(run_id, "ask", by="guest")
        assert project.approve(run_id, "ask", by="lead").verdict is None
        project.approve(run_id, "ask")
        assert project.status(run_id).steps["ask"].output["approvers"] == ["lead", "oncall"]


def test_without_the_policy_one_vote_decides():
    with Project(".", registry, settings=policy(), policy=False) as project:
        assert project.approve(run(project, ask=ASK).run_id, "ask", by="guest").verdict == "approved"


@pytest.mark.parametrize("narrowed", [False, True])
def test_no_chat_message_is_posted(project, narrowed):
    posts = []
    channel = {"channel": "webhook:" + project.serve(posts.append)}
    settings = policy(**({"workflows": {"flow": channel}} if narrowed else channel))
    with Project(".", registry, settings=settings) as other:
        other.engine.set_chat_credential("chat/webhook/secret", "whsec_" + "A" * 32)
        assert other.approve(run(other, ask=ASK).run_id, "ask").verdict == "approved"
    assert posts == []


def test_projects_with_one_module_name_keep_their_own_handlers(tmp_path):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "tickseal.toml").write_text('handlers = "handlers:registry"')
        (tmp_path / name / "handlers.py").write_text(
            "from pydantic import BaseModel\nfrom tickseal import Registry\nregistry = Registry()\n"
            f"class In(BaseModel): pass\n@registry.handler('{name}.x', version=1, effect='pure')\n"
            "def x(args: In, ctx) -> None: pass\n"
        )
    before = sys.modules.get("handlers")
    with Project(tmp_path / "one") as one, Project(tmp_path / "two") as two:
        assert [handler.name for each in (one, two) for handler in each.engine.registry] == ["one.x", "two.x"]
    assert sys.modules.get("handlers") is before


@pytest.mark.parametrize(
    ("statement", "absent"),
    [("import tickseal.testing.plugin", "pydantic"), ("from tickseal.testing import Project", "pytest")],
)
def test_the_plugin_needs_no_engine_and_the_project_no_pytest(statement, absent):
    subprocess.run(
        [sys.executable, "-c", f"import sys; {statement}; assert {absent!r} not in sys.modules"], check=True
    )


def test_a_connection_reaches_only_what_the_test_connected():
    from tickseal.contrib import http

    real, get = [], {"uses": "http.get@1", "config": {"connection": "ci"}}
    with Project(".", registry) as outside:
        settings = Settings(connections={"ci": {"url": outside.serve(real.append), "secret": "ci/token"}})
        with (
            Project(".", http.registry, settings=settings) as project,
            pytest.raises(AssertionError, match="real service"),
        ):
            run(project, get=get)
        with Project(".", http.registry, settings=settings) as project:
            project.connect("ci", lambda request: request.headers["authorization"] == "Bearer test-secret")
            assert run(project, get=get).steps["get"].output["body"] is True
    assert real == []


def test_a_redrive_is_driven_and_its_steps_resolved(project):
    project.secret("m/key")
    project.stub("m.double", Permanent("no"), REAL)
    project.stub("m.send", {"n": 7}, CRASH)
    failed = run(project, send=SEND, end=DOUBLE | {"needs": "send"}).run_id
    steps = {"send": SEND | {"with": {"n": 3}}, "more": SEND | {"needs": "send", "with": {"n": 4}}}
    project.publish({"name": "flow", "steps": steps})
    new = project.redrive(failed, version=2)
    assert [wait.reason for wait in project.drive(new).waiting_for] == ["changed"]
    project.resolve(new, "send", "keep")
    project.resolve(new, "more", "retry")
    project.resolve(new, "more", "output", {"n": 9})
    status = project.status(new)
    assert (status.state, [each.output["n"] for each in status.steps.values()]) == ("completed", [7, 9])
    assert [call.step for call in project.calls("m.send")] == ["send", "more", "more"]

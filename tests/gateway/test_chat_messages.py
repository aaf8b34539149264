"""A request's message from posting to closing: verdicts, races, outages, secrets and cost."""

import logging

import pytest

from support import tamper
from support.chat import chatting, each_tool
from support.world import Args, Out, chain, step, value, waits
from tickseal import Context, Permanent
from tickseal.store.port import Store


@pytest.fixture
def chat(world, tool):
    with chatting(world, tool) as chat:
        yield chat


@each_tool
def test_the_message_shows_the_real_input_and_the_log_keeps_it(chat):
    run, message = chat.ask(keys={"approval": {"message": "Pay 1?"}}, n=987654)
    for part in ("flow", run, "T2", "t.pay@1", "Pay 1?", "987654"):
        assert part in message.text
    assert "approved" in chat.click(message)
    assert chat.world.ticked(run).state == "completed"
    [vote] = chat.world.events(run, "voted")
    assert vote.details["identity"].startswith(f"{chat.tool}:")
    assert "987654" in vote.details["shown"]["value"]["text"]
    assert chat.world.engine.audit_verify(run).ok


@each_tool
@pytest.mark.parametrize("verdict", ["approve", "reject"])
@pytest.mark.parametrize("way", ["button", "command"])
def test_the_message_is_updated_when_decided(chat, verdict, way):
    run, message = chat.ask(n=987654)
    if way == "button":
        chat.click(message, label=verdict.capitalize())
    else:
        getattr(chat.world, verdict)(run, "a")
    outcome = {"approve": ("completed", 1, "Approved"), "reject": ("failed", 0, "Rejected")}[verdict]
    assert (chat.world.ticked(run).state, len(chat.world.calls())) == outcome[:2]
    assert (chat.messages, message.buttons) == ([message], [])
    assert f"{outcome[2]} by lead" in message.text
    assert "987654" in message.text


@each_tool
def test_the_longest_input_and_comment_fit_the_service(chat):
    run, message = chat.ask(keys={"approval": {"message": "<&😀" * 1300}}, text="<&`😀" * 20_000)
    chat.world.approve(run, "a", comment="<&😀" * 660)
    assert chat.world.ticked(run).state == "completed"
    assert ("Approved by lead" in message.text, message.buttons) == (True, [])


@each_tool
def test_two_clicks_at_one_moment_give_one_verdict_and_a_polite_reply(chat, monkeypatch):
    run, message = chat.ask()
    rival, rivals = chat.world.open(**chat.settings()), [chat.callback(message, "oncall", "Reject")]

    def race(events):  # the first click has read the run and passed every check
        if rivals:
            chat.stand_in.send(message, rivals.pop(), lambda *call: chat.deliver(*call, engine=rival))

    tamper.before_each_write(chat.world, monkeypatch, race)
    chat.click(message)
    winner, loser = message.replies
    assert ("is rejected" in winner, "already decided" in loser) == (True, True)
    assert chat.votes(run) == [("oncall", "rejected")]
    assert (chat.world.ticked(run).state, chat.world.calls()) == ("failed", [])


@each_tool
def test_an_outage_delays_the_message_and_its_update_and_loses_neither(chat):
    world, chat.is_down = chat.world, True
    run = world.start({"a": step("t.pay@1")})
    for delay in (0, "1m", "1h"):
        assert (waits(world.after(delay, run)), chat.messages) == ({"a": "approval"}, [])
    chat.is_down = False
    for _ in range(2):
        world.after("1h", run)
        world.restart(**chat.settings())
    [message] = chat.messages
    chat.is_down = True
    chat.click(message)
    assert (world.ticked(run).state, len(world.calls()), bool(message.buttons)) == ("completed", 1, True)
    chat.is_down = False
    world.after("1h", run)
    assert (chat.messages, message.buttons, "Approved by lead" in message.text) == ([message], [], True)


@each_tool
def test_an_outage_does_not_stop_the_command_line_and_leaves_no_live_buttons(chat):
    world, chat.is_down = chat.world, True
    run = world.start({"a": step("t.pay@1")})
    world.tick()
    assert chat.calls
    assert [request.run_id for request in world.engine.approvals().items] == [run]
    world.approve(run, "a")
    assert (world.ticked(run).state, len(world.calls())) == ("completed", 1)
    chat.is_down = False
    world.after("1h", run)
    assert (chat.messages, list(world.store.documents("default", "request"))) == ([], [])


@each_tool
def test_news_that_is_delivered_again_is_not_posted_again(chat):
    run, message = chat.ask()
    [sent] = chat.world.events(run, "message_sent")
    chat.world.engine.receive_for_gateway(run, [sent.details | {"step": "a"}])
    assert (chat.messages, len(chat.calls)) == ([message], 1)


@each_tool
def test_no_secret_appears(chat, caplog, capfd):
    world, secret = chat.world, "s3cr3t-of-the-handler"
    caplog.set_level(logging.INFO)

    def leak(args: Args, ctx: Context) -> Out:
        ctx.log.info("Calling with %s", ctx.secrets["key"])
        if ctx.step_id == "first":
            raise Permanent(f"{ctx.secrets['key']} was refused")
        return Out(n=0)

    world.registry.handler("t.leak", version=1, effect="pure", secrets=["key"])(leak)
    world.engine.set_secret("t/key", secret)
    granted = {"secrets": {"key": "t/key"}}
    gated = step(
        "t.leak@1", ["first.error"], granted | {"approval": {}}, text="${{ steps.first.error.message }}"
    )
    run = world.start({"first": step("t.leak@1", keys=granted), "a": gated})
    chat.is_down = True
    notes = world.tick().notes
    chat.is_down = False
    world.after("1m", run)
    [message] = chat.messages
    refusal = chat.deliver(chat.tool, chat.callback(message)._replace(headers={}))
    chat.click(message)
    assert (world.ticked(run).state, bool(notes), "secret" in message.text) == ("completed", True, True)
    kept = [tamper.records(world, run), world.engine.history(run), world.engine.status(run)]
    seen = repr([chat.shown(), notes, refusal, kept, caplog.text, capfd.readouterr()])
    assert [each for each in (secret, *chat.stand_in.credentials.values()) if each in seen] == []


def steps_done(length, location):
    """A chain of handlers or, to keep moto's table small, a fan of built-in steps that share records."""
    if location.startswith("dynamodb://"):
        return {f"s{number:05}": value(number) for number in range(length)}
    return chain(length)


@pytest.mark.parametrize("tool", ["slack"])
def test_a_callback_makes_the_same_few_store_requests_on_10_steps_and_on_10_000(chat, monkeypatch):
    world = chat.world

    def requests(length):
        steps = steps_done(length - 1, world.location)
        run = world.start(steps | {"a": step("t.pay@1", [max(steps)])}, name=f"flow{length}")
        while world.tick().more:
            pass
        message, made = chat.messages[-1], []
        world.restart(**chat.settings())  # nothing is cached, as in a new container

        def counted(name, method):
            def call(*arguments, **options):
                result = method(*arguments, **options)
                if name == "read":  # a request for each page
                    pages = list(result)
                    made.extend([name] * max(len(pages), 1))
                    return iter(pages)
                made.append(name)
                return result

            return call

        with monkeypatch.context() as patch:
            for name in {name for name in vars(Store) if name[0] != "_"} - {"gather", "close"}:
                patch.setattr(type(world.store), name, counted(name, getattr(type(world.store), name)))
            assert "approved" in chat.click(message)
        assert world.settle(run).state == "completed"
        return sorted(made)

    few = ["blob", "document", "document", "head", "read", "write"]
    assert requests(10) == few
    # The wide run's snapshot is too large to lie in its record, which costs one read whatever its size.
    snapshot = ["blob"] if world.location.startswith("dynamodb://") else []
    assert requests(10_000) == snapshot + few

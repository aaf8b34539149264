"""A chat channel that hangs hides no request, and holds up no other channel."""

import threading

from support.chat import chatting
from support.world import on_sqlite, step
from tickseal.gateway import chat_calls


@on_sqlite
def test_every_request_is_listed_and_other_channels_are_served_while_posts_hang(world, monkeypatch):
    monkeypatch.setattr(chat_calls, "HUNG_AFTER_S", 0.02)
    released, hung, seen = threading.Event(), [], []
    with chatting(world, "slack") as chat:
        world.restart(**chat.settings(workflows={"other": {"channel": "discord:1000"}}))
        stand_in = chat.stand_in

        def serve(request):
            if "slack" in request.path:
                hung.append(request)
                released.wait(20)
            return stand_in(request)

        def has_seen_all():
            listed = len(world.engine.approvals().items)
            if not released.is_set() and listed == 21 and chat.messages:
                seen.append((len(hung) <= 3, [message.tool for message in chat.messages]))
                released.set()
            return False

        chat.stand_in = serve
        runs = [world.start({"a": step("t.pay@1")}, name=name) for name in ["flow"] * 20 + ["other"]]
        world.tick(should_stop=has_seen_all)
        released.set()
        assert seen == [(True, ["discord"])]
        assert [world.approve(run, "a").verdict for run in runs] == ["approved"] * 21


def test_a_channel_that_timed_out_is_left_alone_for_a_while(world, monkeypatch):
    monkeypatch.setattr(chat_calls, "HUNG_AFTER_S", 0)
    with chatting(world, "slack") as chat:
        chat.is_down = True
        for _ in range(2):
            world.ticked(world.start({"a": step("t.pay@1")}))
        assert (len(chat.calls), len(world.engine.approvals().items)) == (1, 2)
        chat.is_down = False
        world.clock.advance("1m")
        world.tick()
        assert len(chat.messages) == 2

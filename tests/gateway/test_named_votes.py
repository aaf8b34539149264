"""A vote counts only for the request that its maker was shown."""

import pytest

from support.world import step, waits
from tickseal.errors import Conflict, InvalidInput

each_verb = pytest.mark.parametrize("verb", ["approve", "reject"])


def open_ids(world):
    return [each.request for each in world.engine.approvals().items]


def asked_twice(world):
    """A run whose step has had one attempt and asks again, with the ids of both its requests."""
    run = world.start({"a": step("t.once@1", keys={"approval": {}}, script=["crash"])})
    world.tick()
    [old] = open_ids(world)
    world.approve(run, "a")
    world.tick()
    world.engine.resolve(run, "a", "retry")
    world.tick()
    [new] = open_ids(world)
    return run, old, new


@each_verb
def test_a_step_that_asks_again_takes_only_a_vote_that_names_its_new_request(world, verb):
    run, old, new = asked_twice(world)
    vote = getattr(world, verb)
    for request, cause in [(old, "not the open request"), ("", "not the open request"), (None, "must name")]:
        with pytest.raises(Conflict, match=f"{cause}.*: tickseal approvals {run}$"):
            vote(run, "a", request=request)
    assert (waits(world.ticked(run)), len(world.calls())) == ({"a": "approval"}, 1)
    assert vote(run, "a", request=new).request == new
    assert [each.request for each in world.engine.audit_show(run, "a")] == [old, new]


@each_verb
def test_one_wrong_id_among_several_refuses_every_vote(world, verb):
    run = world.start({name: step("t.pay@1") for name in "abc"})
    world.tick()
    a, b, c = open_ids(world)
    vote = getattr(world.engine.acting(actor="local:lead"), f"{verb}_many")
    with pytest.raises(Conflict, match="not the open request"):
        vote(run, ["a", "b"], requests=[a, c])
    with pytest.raises(InvalidInput, match="id"):
        vote(run, ["a"], requests=a)
    assert world.events(run, "voted") == []
    assert [each.request for each in vote(run, ["a", "b"], requests=[b, a])] == [a, b]

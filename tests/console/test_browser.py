"""The committed bundle, in headless Chromium, against a real store."""

import json
import re

from playwright.sync_api import expect

from support.world import on_sqlite, step, value

pytestmark = on_sqlite

PROGRAM = """\
name: flow
steps:
  a: {uses: t.add@1, with: {n: 1}}
  pay: {uses: t.pay@1, needs: [a]}
  last: {uses: t.add@1, needs: [pay], with: {n: 10}}
"""
MARKUP = "<img src=x onerror=alert(1)><b id=injected>hi</b>"
LARGE = 2**53 + 1


def node(page, name):
    return page.locator(f'[data-step="{name}"]')


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def replied(page, method, path):
    return page.expect_response(lambda reply: reply.request.method == method and re.search(path, reply.url))


def expect_run(page, state):
    expect(page.locator("[data-run-state]").first).to_have_attribute("data-run-state", state)


def drag(page, name, right_px, down_px):
    node(page, name).hover()  # which waits until it stands still
    box = node(page, name).bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.down()
    page.mouse.move(x + right_px, y + down_px, steps=5)
    page.mouse.up()


def rewrite_last(page, number):
    node(page, "last").click()
    page.get_by_label("Step YAML").fill(f"uses: t.add@1\nneeds: [pay]\nwith: {{n: {number}}}\n")
    page.get_by_label("Step YAML").blur()


def save_draft(page):
    with replied(page, "PUT", "/draft$") as saved:
        button(page, "Save draft").click()
    return saved.value.status


def test_a_waiting_run_finishes_on_its_own_version_after_a_drag_an_edit_and_a_publish(world, visit):
    first = world.engine.publish_text(PROGRAM)
    run = world.engine.start("flow")
    world.tick()
    watcher = visit(f"runs/{run}")
    expect_run(watcher, "waiting")
    expect(node(watcher, "pay")).to_have_attribute("data-state", "waiting")
    history = world.engine.history(run)

    editor, layouts = visit("workflows/flow"), [world.engine.layout("flow").nodes]
    for name in ("a", "pay"):
        with replied(editor, "PUT", "/layout$"):
            drag(editor, name, 40, 120)
        layouts.append(world.engine.layout("flow").nodes)
        assert layouts[-1][name] != layouts[-2].get(name)
    assert world.engine.versions("flow") == [first]
    assert world.engine.draft("flow").text == PROGRAM

    rewrite_last(editor, 20)
    button(editor, "Publish").click()
    expect(editor.get_by_role("dialog")).to_contain_text("1 live run")
    with replied(editor, "POST", "/workflows$"):
        button(editor, "Confirm publish").click()
    assert world.engine.program("flow@2")["steps"]["last"]["with"] == {"n": 20}
    assert world.engine.history(run) == history

    inbox = visit("approvals")
    with replied(inbox, "POST", "/approve$"):
        button(inbox, "Approve").click()
    status = world.settle(run)
    expect_run(watcher, "completed")
    expect(node(watcher, "last")).to_have_attribute("data-state", "succeeded")
    assert (status.version, status.seal, status.steps["last"].output["n"]) == (1, first.seal, 11)
    assert world.engine.audit_verify(run).ok


def test_a_run_starts_from_its_workflows_page(world, visit):
    world.engine.publish_text(PROGRAM)
    page = visit("workflows/flow")
    button(page, "Start run").click()
    page.get_by_role("dialog").get_by_role("button", name=re.compile("^Start")).click()
    expect_run(page, "pending")
    world.tick()
    expect_run(page, "waiting")
    assert [world.engine.status(run.run_id).actor for run in world.engine.runs().items] == ["local:lead"]


def test_markup_stays_text_and_a_large_integer_exact(world, visit):
    pay = step("t.pay@1", keys={"approval": {"message": "${{ input.text }}"}})
    pay["with"] = {"n": "${{ input.n }}", "text": "${{ input.text }}"}
    run = world.start({"pay": pay}, {"n": LARGE, "text": MARKUP})
    world.tick()
    canvas, inbox = visit(f"runs/{run}"), visit("approvals")
    node(canvas, "pay").click()
    for page in (canvas, inbox):
        expect(page.locator("body")).to_contain_text(MARKUP)
        expect(page.locator("body")).to_contain_text(str(LARGE))
        expect(page.locator("body")).not_to_contain_text(str(LARGE - 1))
        expect(page.locator('#injected, img[src="x"]')).to_have_count(0)


def test_a_for_each_of_10000_items_is_one_node_with_counts(world, visit):
    each = value("${{ item }}", keys={"for_each": {"items": "${{ input.all }}"}})
    page = visit(f"runs/{world.run({'each': each}, {'all': list(range(10_000))}).run_id}")
    expect(node(page, "each")).to_contain_text("10,000")
    expect(page.locator("[data-step]")).to_have_count(1)


def test_the_second_save_of_one_draft_is_a_conflict_and_loses_neither_edit(world, visit):
    world.engine.publish_text(PROGRAM)
    one, other = visit("workflows/flow"), visit("workflows/flow")
    rewrite_last(one, 111)
    rewrite_last(other, 222)
    assert [save_draft(one), save_draft(other)] == [200, 409]
    expect(other.locator("body")).to_contain_text(re.compile("someone else", re.IGNORECASE))
    expect(other.get_by_label("Step YAML")).to_have_value(re.compile("222"))
    assert "111" in world.engine.draft("flow").text


def test_a_card_that_is_out_of_date_does_not_approve_the_next_request(world, visit):
    run = world.start({"a": step("t.once@1", keys={"approval": {}}, script=["crash"])})
    world.tick()
    inbox = visit("approvals")
    expect(button(inbox, "Approve")).to_be_visible()
    world.approve(run, "a", "oncall")
    world.tick()
    world.engine.resolve(run, "a", "retry")
    world.tick()
    button(inbox, "Approve").click()
    expect(inbox.get_by_role("alert")).to_contain_text("not the open request")
    button(inbox, "Refresh").click()
    expect(inbox.get_by_role("alert")).to_have_count(0)
    with replied(inbox, "POST", "/approve$"):
        button(inbox, "Approve").click()
    assert (world.ticked(run).state, len(world.calls())) == ("completed", 2)


def test_a_map_keeps_every_key_in_its_order_both_ways(world, visit):
    given = {
        "z": ': "\\',
        "10": 1.0,
        "2": {"isLosslessNumber": True, "to": "eve"},
        "__proto__": {"n": [[], {}]},
    }
    world.engine.publish({"name": "flow", "steps": {"a": value("${{ input }}", keys={"approval": {}})}})
    page = visit("workflows/flow")
    button(page, "Start run").click()
    page.get_by_label("Input, as JSON").fill(json.dumps(given))
    page.get_by_role("dialog").get_by_role("button", name=re.compile("^Start")).click()
    expect_run(page, "pending")
    world.tick()
    assert visit("approvals").locator("pre").inner_text() == json.dumps({"value": given}, indent=2)


def test_the_end_of_a_long_input_is_within_reach(world, visit):
    world.start({"a": step("t.pay@1", text="x" * 30_000 + "the end")})
    world.tick()
    inbox = visit("approvals")
    inbox.get_by_role("article").get_by_role("button", name="Next").click()
    expect(inbox.locator("pre")).to_contain_text("the end")


def fail_then_publish(world, old, new):
    """The id of a run that failed after its step `pay`. Version 2 has the new steps."""
    run = world.run({"pay": old, "end": step(needs=["pay"], script=["permanent"])}, on_failure="keep").run_id
    world.engine.publish({"name": "flow", "steps": new})
    return run


def pay_each(*numbers):
    return step("t.once@1", keys={"for_each": {"items": list(numbers)}}, n="${{ item }}", text=MARKUP)


def resolve(page, choice):
    page.get_by_label(choice).check()
    with replied(page, "POST", "/resolve$") as reply:
        button(page, "Resolve step").click()
    return reply.value.status


def test_a_dialog_answers_the_attempt_that_it_opened_with(world, visit):
    run = world.start({"a": step("t.once@1", script=["crash", "raise"])})
    world.tick()
    page = visit(f"runs/{run}")
    button(page, "Resolve").click()
    world.engine.resolve(run, "a", "retry")
    world.tick()
    expect(page.locator(".run-why")).to_contain_text("--attempt 2")
    assert resolve(page, "run it again") == 409
    expect(page.get_by_role("alert")).to_contain_text("is at attempt 2, not 1")
    button(page, "Back").click()
    button(page, "Resolve").click()
    assert resolve(page, "run it again") == 200
    assert (world.ticked(run).state, len(world.calls())) == ("completed", 3)


def test_a_changed_step_keeps_the_chosen_effect_and_the_other_is_listed(world, visit):
    run = world.engine.redrive(fail_then_publish(world, pay_each(10, 20), {"pay": pay_each(30)}), 2).run_id
    world.tick()
    page = visit("dead-letters")
    button(page, "Resolve").click()
    expect(page.get_by_role("region", name="Now")).to_contain_text('"n": 30')
    expect(page.get_by_role("region", name="Earlier")).to_contain_text(MARKUP)
    expect(page.locator("#injected")).to_have_count(0)
    expect(page.get_by_label("release all")).to_be_visible()
    page.get_by_label("go on with its result").check()
    page.locator(".run-effect", has_text='"n": 20').get_by_role("radio").check()
    assert resolve(page, "go on with its result") == 200
    assert (world.ticked(run).steps["pay[0]"].output["n"], len(world.calls("pay[0]"))) == (21, 1)
    page = visit(f"runs/{run}")
    expect(page.locator(".run-timeline")).to_contain_text("pay[0] was given the earlier result")
    button(page, "Details").click()
    expect(page.get_by_role("region", name="Unclaimed effects")).to_contain_text('"n": 10')


def test_a_redrive_shows_the_dry_run_of_the_chosen_version_first(world, visit):
    run = fail_then_publish(world, step("t.once@1", n=1), {"pay": step("t.once@1", n=2)})
    page = visit(f"runs/{run}")
    button(page, "Redrive").click()
    plan = page.get_by_role("region", name="Dry run")
    expect(plan.get_by_role("definition")).to_have_text(["pay", "end", "Nothing"])
    page.get_by_label("Version of flow").fill("3")
    expect(page.get_by_role("alert")).to_contain_text("3")
    page.get_by_label("Version of flow").fill("2")
    expect(plan).to_contain_text("pay: It has already had an effect")
    assert world.engine.status(run).redriven_as is None
    button(page, "Start the new run").click()
    expect(page.locator("[data-run-version]")).to_have_text("version 2")
    world.tick()
    button(page, "Resolve").click()
    expect(page.get_by_label("release all")).to_have_count(0)
    assert resolve(page, "as a new effect") == 200
    assert (world.ticked(f"{run}~r1").state, len(world.calls("pay"))) == ("completed", 2)


def test_a_compensation_opens_though_its_step_is_gone_and_what_is_left_is_listed(world, visit):
    undo = {"compensate": {"uses": "t.add@1", "with": {"n": 77}}}
    new = {"doubt": step("t.pay@1", keys=undo | {"retry": {"attempts": 1}}, script=["crash"])}
    failed = fail_then_publish(world, step("t.once@1", keys=undo), new)
    run = world.engine.redrive(failed, 2).run_id
    world.tick()
    world.approve(run, "doubt")
    world.settle(run)
    page = visit(f"runs/{run}")
    page.get_by_role("listitem").filter(has_text="is being compensated").get_by_role("button").click()
    expect(page.get_by_role("complementary")).to_contain_text('"n": 77')
    button(page, "Close the step").click()
    button(page, "Details").click()
    expect(page.get_by_role("region", name="Not compensated")).to_contain_text("doubt")


def test_the_step_form_sets_a_lists_key_and_keeps_it(world, visit):
    world.engine.publish({"name": "flow", "steps": {"pay": pay_each(1, 2)}})
    page = visit("workflows/flow")
    node(page, "pay").click()
    page.get_by_label("key", exact=True).fill("${{ item }}")
    page.get_by_label("concurrency", exact=True).fill("3")
    assert save_draft(page) == 200
    world.engine.publish_text(world.engine.draft("flow").text)
    each = world.engine.program("flow@2")["steps"]["pay"]["for_each"]
    assert each == {"items": [1, 2], "key": "${{ item }}", "concurrency": 3}

"""The approval that a gated step must have before it runs."""

from tickseal.base.values import Json, canonical, value_hash
from tickseal.program.compiled import Node
from tickseal.run.events import GATEWAY, error
from tickseal.run.step import Step
from tickseal.run.turn import Turn


def message_for(node: Node, scope: Json, arguments: Json) -> str | None:
    message = arguments["message"] if node.uses == "core.approval@1" else node.approval_message(scope)
    return message if message is None or isinstance(message, str) else canonical(message).decode()


def ask(turn: Turn, step: Step, node: Node, message: str | None, input_data: bytes) -> None:
    # The lease tells apart the requests that follow `resolve --retry`.
    request_id = value_hash([turn.state.run.first_hash, step.name, step.lease])[-32:]
    request = {
        "id": request_id,
        "tier": node.approval["tier"],
        "message": message,
    }
    until = turn.after(node.approval["timeout_ms"])
    turn.wait(step, "approval", until, request=request, input=turn.values.put_encoded(input_data))
    turn.emit("message_sent", to=GATEWAY, step=step.name, request=request_id, news="asked")


def wake(turn: Turn, step: Step, node: Node) -> None:
    """Act on the verdict, or on the lack of one at expiry."""
    close(turn, step, step.answer or "expired")
    if step.answer == "approved":
        turn.emit("step_woken", step=step.name)
    elif step.answer == "rejected":
        vote = step.request["votes"][-1]
        why = error("rejected", f"Rejected by {vote['approver']}. {vote['comment']}".strip())
        has_output = "rejected" in node.contract["ports"]
        output = {"output": turn.values.put(outcome(step), "The verdict")} if has_output else {}
        turn.fail(step, why, "rejected", **output)
    else:
        turn.fail(step, error("expired", "Nobody decided before the approval expired."), "expired")


def close(turn: Turn, step: Step, news: str) -> None:
    verdict = outcome(step) if news == step.answer else {}
    turn.emit("message_sent", to=GATEWAY, step=step.name, request=step.request["id"], news=news, **verdict)


def outcome(step: Step) -> Json:
    """Who gave the verdict that stands, and what they said."""
    votes = step.request["votes"]
    deciding = [vote for vote in votes if vote["verdict"] == votes[-1]["verdict"]]
    return {
        "approvers": [vote["approver"] for vote in deciding],
        "comment": "\n".join(vote["comment"] for vote in deciding if vote["comment"]),
    }

"""The handler `llm.complete`. A model is given no tools, so its reply is only ever data."""

import json
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

from pydantic import BaseModel, Field, field_validator
from pydantic_core import to_json

from tickseal import Context, Permanent, Registry
from tickseal.contrib import urls
from tickseal.contrib.calls import Connected, Strict, base_url, call, parsed_json
from tickseal.contrib.llm_protocols import PROTOCOLS, Answer, Protocol
from tickseal.contrib.outcomes import GATEWAY_TIMEOUTS, failure, judged
from tickseal.net.client import NoAnswer

if TYPE_CHECKING:
    from jsonschema_rs import Validator

registry = Registry()

# A killed attempt reports no cost, so the handler gives up a little before it would be killed.
_SHARE_OF_TIMEOUT = 0.9
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
# Why a reply ended, in either protocol and on the servers that copy them.
_FINISHED = ("stop", "end_turn", "stop_sequence", "eos", "eos_token")
_CUT = ("length", "model_length", "max_tokens", "model_context_window_exceeded")
_REFUSED = ("refusal", "content_filter")
_INTERRUPTED = ("", "error", "abort", "insufficient_system_resource")  # another attempt may finish
_MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError)


class UnusableReply(Exception):
    """Another attempt may get a better one."""


class Config(Connected):
    system: str = ""
    reply_schema: dict[str, Any] | None = Field(default=None, alias="schema")
    max_tokens: int = Field(default=4096, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)

    @field_validator("reply_schema")
    @classmethod
    def _is_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema is not None:
            _validator(schema)
        return schema


class Prompt(Strict):
    prompt: str = Field(min_length=1)


class Completion(BaseModel):
    text: str
    value: Any
    input_tokens: int
    output_tokens: int
    cost: float


@registry.handler(
    "llm.complete",
    version=1,
    effect="external",
    tier="T1",
    idempotent=True,
    config=Config,
    connection=True,
    connection_needs=["protocol", "model", "prices"],
    timeout="5m",
    shared=True,
)
def complete(args: Prompt, ctx: Context) -> Completion:
    """Ask a connection's language model, check its reply against a schema, and charge the cost."""
    assert ctx.connection
    config, options = ctx.config, ctx.connection.options
    protocol = PROTOCOLS[options["protocol"]]
    request = protocol.request(options, _instructions(config), args.prompt, config.max_tokens)
    if config.temperature is not None:
        request["temperature"] = config.temperature
    text, (input_tokens, output_tokens) = _charged_reply(ctx, protocol, to_json(request))
    try:
        answer = protocol.answer(parsed_json(text))
    except _MISSHAPEN:
        raise UnusableReply(
            f"The reply is not in the {options['protocol']} protocol. Check the connection."
        ) from None
    _check_finished(answer, config.max_tokens)
    if not answer.text:
        raise UnusableReply("The model's reply is empty.")
    value = None if config.reply_schema is None else _checked(answer.text, config.reply_schema)
    return Completion(
        text=answer.text, value=value, input_tokens=input_tokens, output_tokens=output_tokens, cost=ctx.cost
    )


def _check_finished(answer: Answer, max_tokens: int) -> None:
    """Only a reason that is known to mean "finished" passes, as providers keep adding ways to stop early."""
    if answer.reason in _FINISHED:
        return
    if answer.reason in _INTERRUPTED:
        raise UnusableReply(f"The provider did not finish the reply. Its reason: {answer.reason or 'none'}.")
    if answer.reason in _REFUSED:
        message = "The model refused to answer. Change the prompt."
    elif answer.reason in _CUT:
        message = f"The reply was cut short. Raise max_tokens from {max_tokens}, or ask for less."
    else:
        message = f"The model stopped for the reason {answer.reason!r:.70}, unfinished. Change the prompt."
    raise Permanent(message, may_have_acted=True)  # it has worked, and has been paid


def _instructions(config: Config) -> str:
    """The schema is given as text, because each provider's own field takes another subset of JSON Schema."""
    if config.reply_schema is None:
        return config.system
    schema = json.dumps(config.reply_schema, ensure_ascii=False)
    return f"{config.system}\n\nReply with JSON alone, which must fit this JSON Schema:\n{schema}".lstrip()


def _charged_reply(ctx: Context, protocol: Protocol, body: bytes) -> tuple[str, tuple[int, int]]:
    """Where the provider may have worked but does not say how much, its greatest bill is charged."""
    url = urls.below(base_url(ctx), protocol.path, "")
    headers = {"content-type": "application/json", **protocol.headers}
    tokens = len(body), ctx.config.max_tokens  # no token is shorter than a byte
    with judged(writes=False):
        try:
            reply = call(ctx, "POST", url, headers, body, ctx.left_s * _SHARE_OF_TIMEOUT)
        except NoAnswer:
            _charge(ctx, tokens)
            raise
    if reply.status // 100 != 2:
        if reply.status in GATEWAY_TIMEOUTS:
            _charge(ctx, tokens)
        raise failure(reply, ctx, writes=False)
    text = reply.text or ""
    with suppress(*_MISSHAPEN):
        reported = protocol.tokens(parsed_json(text)["usage"])
        if all(type(count) is int and 0 <= count < 2**53 for count in reported) and any(reported):
            tokens = reported
    _charge(ctx, tokens)
    return text, tokens


def _charge(ctx: Context, tokens: tuple[int, int]) -> None:
    assert ctx.connection
    prices = ctx.connection.options["prices"]
    ctx.charge((tokens[0] * prices["input"] + tokens[1] * prices["output"]) / 1e6)


def _checked(text: str, schema: dict[str, Any]) -> Any:
    fenced = _FENCED.fullmatch(text.strip())
    try:
        value = parsed_json(fenced[1] if fenced else text)
    except ValueError as fault:
        raise UnusableReply(f"The model's reply is not JSON: {fault}.") from None
    for error in _validator(schema).iter_errors(value):
        rule = "/".join(map(str, error.schema_path))
        raise UnusableReply(f"The model's reply breaks the schema's rule {rule}.")
    return value


def _validator(schema: dict[str, Any]) -> "Validator":
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(schema, retriever=_refuse_reference)
    except (ValueError, jsonschema_rs.ReferencingError) as fault:
        cause = str(fault).partition("\n")[0]
        raise ValueError(f"This is no usable JSON Schema: {cause}. Correct it.") from None


def _refuse_reference(uri: str) -> NoReturn:
    raise ValueError("a $ref may point only within the schema")

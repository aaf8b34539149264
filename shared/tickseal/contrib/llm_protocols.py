"""The requests and replies of OpenAI's Chat Completions and Anthropic's Messages, as plain data."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Answer(NamedTuple):
    text: str
    reason: str  # why the reply ended, in the provider's word, or "" if it gives none


class Protocol(NamedTuple):
    path: str
    headers: dict[str, str]
    request: Callable[[Mapping[str, Any], str, str, int], dict[str, Any]]
    answer: Callable[[Any], Answer]
    tokens: Callable[[Any], tuple[int, int]]  # in and out, from the reply's `usage`


def _text_of(parts: Any) -> str:
    """The text among a reply's parts, without others such as the model's thinking.

    A single line is trimmed, as programs compare it with a word. Several are kept whole, as code needs.
    """
    text = "".join(part["text"] for part in parts if part["type"] == "text")
    return text if "\n" in text.strip() else text.strip()


def _openai_request(options: Mapping[str, Any], system: str, prompt: str, max_tokens: int) -> dict[str, Any]:
    messages = [{"role": "system", "content": system}] if system else []
    return {
        "model": options["model"],
        "messages": [*messages, {"role": "user", "content": prompt}],
        options.get("max_tokens_field", "max_completion_tokens"): max_tokens,
    }


def _openai_answer(reply: Any) -> Answer:
    choice = reply["choices"][0]
    message, reason = choice["message"], choice.get("finish_reason") or ""
    content = message.get("content") or ""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if message.get("refusal") or any(part["type"] == "refusal" for part in parts):
        reason = "refusal"
    elif choice.get("error") or reply.get("error"):  # a gateway's, beside the part that it had got
        reason = "error"
    return Answer(_text_of(parts), reason)


def _openai_tokens(usage: Any) -> tuple[int, int]:
    # Some providers count reasoning in the total alone.
    read = usage["prompt_tokens"]
    return read, max(usage["completion_tokens"], (usage.get("total_tokens") or 0) - read)


def _anthropic_request(
    options: Mapping[str, Any], system: str, prompt: str, max_tokens: int
) -> dict[str, Any]:
    request = {"model": options["model"], "max_tokens": max_tokens}
    return (
        request | {"messages": [{"role": "user", "content": prompt}]} | ({"system": system} if system else {})
    )


def _anthropic_answer(reply: Any) -> Answer:
    return Answer(_text_of(reply["content"]), reply.get("stop_reason") or "")


def _anthropic_tokens(usage: Any) -> tuple[int, int]:
    cached = sum(usage.get(f"cache_{kind}_input_tokens") or 0 for kind in ("creation", "read"))
    return usage["input_tokens"] + cached, usage["output_tokens"]


PROTOCOLS = {
    "openai": Protocol("chat/completions", {}, _openai_request, _openai_answer, _openai_tokens),
    "anthropic": Protocol(
        "messages",
        {"anthropic-version": "2023-06-01"},
        _anthropic_request,
        _anthropic_answer,
        _anthropic_tokens,
    ),
}

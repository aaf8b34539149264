"""The words that an approver sees. Pure.

Every line starts with our own label or indent, and run data is JSON within one line, so it can imitate no
other part. Sizes are in UTF-16 units, the strictest of the tools' counts.
"""

import json
import re
from collections.abc import Iterable
from itertools import islice

from tickseal.base.durations import format_instant
from tickseal.base.values import Json
from tickseal.gateway.channel import Notice

OUTCOME_UNITS_MAX = 300
MESSAGE_UNITS_MAX = 200  # of the program's message, when not everything fits
NAME_UNITS_MAX = 100
CUT = "…[cut]"

_CUT_TO_FIT = "\nCUT TO FIT:"  # logs hold messages with this line, so it may never change
_SAYS = "\nThe program says (unchecked): "
_OUTCOME = "\nOutcome: "
_SHARE_UNITS_MIN = 80  # with less, a long field says too little to be worth its place
_MORE_UNITS = len("[cut: 99,999,999 more]")
_INDENT = "\n  "
# Printable, yet unsafe: a backtick ends a code fence, a run of spaces fakes a new line where lines wrap,
# stacked accents paint over other lines, and the rest are invisible.
_UNSAFE = re.compile(
    "`|(?<= ) |(?<=[\u0300-\u036f]{2})[\u0300-\u036f]|"
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_encode = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


def units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def line(text: str, units_max: int) -> str:
    """Untrusted text as one line, escaped so that it cannot pass for other parts, and cut to fit."""
    return _clipped(_escaped(text[: units_max + 1]), units_max)


def with_outcome(text: str, outcome: str) -> str:
    return text + _OUTCOME + line(" ".join(outcome.split()), OUTCOME_UNITS_MAX)


def render(notice: Notice, units_max: int) -> str:
    """The request's message, which says so if it is cut. It fits `units_max` even after `with_outcome`."""
    room = units_max - len(_OUTCOME) - OUTCOME_UNITS_MAX
    message = _literal(notice.message, room) if notice.message else ""
    whole_input, whole_config = _whole("Input", notice.input, room), _whole("Config", notice.config, room)
    whole = _head(notice, room) + whole_input + whole_config + (message and _SAYS + message)
    # Format 1 stored a long message cut short, and said so after its 4,000th character.
    if units(whole) <= room and (notice.message or "")[4000:] != "... (cut)":
        return whole
    head, command = _head(notice, NAME_UNITS_MAX), _escaped(listing_command(notice.tenant, notice.run_id))
    tail = (
        f"{_CUT_TO_FIT} this is not all of it. See it all with: {command}"
        "\nIt can be approved only there, or in the console."
    ) + (message and _SAYS + _clipped(message, MESSAGE_UNITS_MAX))
    room -= units(head + tail)
    config = _section("Config", notice.config, max(room // 3, room - units(whole_input)))
    return head + _section("Input", notice.input, room - units(config)) + config + tail


def is_cut(text: str) -> bool:
    """Whether a message of `render` leaves anything out. No run data can start a line to fake this."""
    return _CUT_TO_FIT in text


def listing_command(tenant: str, run_id: str) -> str:
    """The command that shows a run's requests whole, each with the commands that decide it."""
    return f"tickseal approvals {run_id}" + ("" if tenant == "default" else f" --tenant {tenant}")


def _head(notice: Notice, name_units_max: int) -> str:
    expiry = "never" if notice.expires_at is None else format_instant(notice.expires_at)
    lines = [
        "Approval request",
        *([] if notice.tenant == "default" else [f"Tenant: {_escaped(notice.tenant)}"]),
        f"Workflow: {_escaped(notice.workflow)} (version {notice.version})",
        f"Run: {_escaped(notice.run_id)}",
        f"Step: {line(notice.step, name_units_max)} (uses {line(notice.uses, name_units_max)})",
        f"Tier: {notice.tier} (needs {notice.quorum} approval{'' if notice.quorum == 1 else 's'})",
        f"Expires: {expiry}",
    ]
    return "\n".join(lines)


def _whole(title: str, value: Json, room: int) -> str:
    """A line for each field. It stops early only once it is longer than `room`."""
    if not (isinstance(value, dict) and value):
        return f"\n{title}: {_literal(value, room)}"
    text = f"\n{title}:"
    for key in sorted(value):
        text += f"{_INDENT}{_literal(key, room)}: {_literal(value[key], room)}"
        if len(text) > room:
            break
    return text


def _section(title: str, value: Json, room: int) -> str:
    if units(whole := _whole(title, value, room)) <= room:
        return whole
    start = f"\n{title}:"
    if isinstance(value, dict):
        return start + "".join(_INDENT + part for part in _parts(value, room - len(start), len(_INDENT)))
    return f"{start} {_fitted(value, room - len(start) - 1)}"


def _fitted(value: Json, room: int) -> str:
    whole = _literal(value, room)
    if units(whole) <= room:
        return whole
    if isinstance(value, str):
        return _clipped(whole, room)
    if isinstance(value, dict | list) and room >= _MORE_UNITS + 4:
        parts = ", ".join(_parts(value, room - 2, len(", ")))
        return f"{{{parts}}}" if isinstance(value, dict) else f"[{parts}]"
    return CUT  # the first digits of a number would read as a smaller number


def _parts(value: dict[str, Json] | list[Json], room: int, gap: int) -> list[str]:
    """The members, with `gap` units left for each. Short ones stay whole, and long ones share the rest."""
    members: Iterable[tuple[str, Json]]
    if isinstance(value, dict):
        members = ((_literal(key, room) + ": ", value[key]) for key in sorted(value))
    else:
        members = (("", member) for member in islice(value, room))
    sized = [(units(label + _literal(member, room)) + gap, label, member) for label, member in members]
    order = list(range(len(sized)))
    if isinstance(value, dict):  # a list keeps its start, so that positions stay true
        order.sort(key=lambda at: (not isinstance(sized[at][2], int | float), sized[at][0]))
    if sum(min(need, _SHARE_UNITS_MIN) for need, _, _ in sized) > room:
        room -= _MORE_UNITS + gap
    kept, spare = [], room
    for at in order:
        spare -= min(sized[at][0], _SHARE_UNITS_MIN)
        if spare < 0:
            break
        kept.append(at)
    shown: dict[int, str] = {}
    for at in sorted(kept, key=lambda at: sized[at][0]):
        need, label, member = sized[at]
        share = room // (len(kept) - len(shown))
        if need > share:
            label_room = max(share // 2, share - gap - units(_literal(member, share)))
            label = label and _clipped(label[:-2], label_room - 2) + ": "
        shown[at] = label + _fitted(member, share - gap - units(label))
        room -= units(shown[at]) + gap
    more = len(value) - len(shown)
    return [shown[at] for at in sorted(shown)] + ([f"[cut: {more:,} more]"] if more else [])


def _literal(value: Json, room: int) -> str:
    """The value as JSON or, if that is longer than `room`, enough of it to tell."""
    return _escaped(_encode(value)[: room + 1])


def _escaped(text: str) -> str:
    """With JSON's own escapes, so that a value still reads back as itself."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else _escape(char) for char in text)
    return _UNSAFE.sub(lambda found: _escape(found[0]), text)


def _escape(char: str) -> str:
    return f"\\u{ord(char):04x}" if char.isascii() else json.dumps(char)[1:-1]


def _clipped(text: str, room: int) -> str:
    if units(text) <= room:
        return text
    start = text.encode("utf-16-le")[: 2 * max(0, room - len(CUT))]
    return start.decode("utf-16-le", "ignore") + CUT  # "ignore" drops half of a surrogate pair

"""Finds what pydantic changed in silence when it wrote an output as JSON.

It compares two dumps of the output: `made`, with Python's own values, and `written`, as JSON. Both leave out
excluded fields and pass through the model's serialisers, so what a handler converts on purpose is no change.
"""

import math
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import SchemaSerializer, to_jsonable_python

from tickseal.base.values import NOT_FINITE, SURROGATE, Json, Place, at, has_surrogate, leaves
from tickseal.errors import InvalidInput

_SECRET_TYPES = (Secret, SecretBytes, SecretStr)
_ASTERISKS = str(SecretStr("any"))


class Made:
    """An output, and its dump with Python's own values."""

    def __init__(self, answer: BaseModel, dump: Callable[..., Any]) -> None:
        self._answer = answer
        self._with_nan: dict[int, Json] = {}  # by the id of a model in the answer
        try:
            self.values = dump(answer, by_alias=True, warnings=False)
        except (TypeError, ValueError):  # such as a set of models, which would become a set of dicts
            self.values = answer

    def is_null_on_purpose(self, place: Place) -> bool:
        """Whether a serialiser for JSON alone wrote null here: it is null even where pydantic keeps NaN."""
        part: Any = self._answer
        with suppress(Exception):  # the serialisers changed the output's shape
            written = self._written_with_nan(part, None)
            for key in place:
                part = _opened(part)[key]
                written = self._written_with_nan(part, written[key])
            return written is None
        return False

    def _written_with_nan(self, part: Any, by_parent: Json) -> Json:
        """A model is dumped by itself, as one in an untyped field ignores its parent's settings."""
        if (schema := getattr(type(part), "__pydantic_core_schema__", None)) is None:
            return by_parent
        if id(part) not in self._with_nan:
            dump = SchemaSerializer(schema, {"ser_json_inf_nan": "constants"}).to_python
            self._with_nan[id(part)] = dump(part, mode="json", by_alias=True, warnings=False)
        return self._with_nan[id(part)]


def check_unchanged(made: Made, written: Json, what: str) -> None:
    """Raises InvalidInput, with the field, if `written` has lost anything of `made`."""
    _check(made, made.values, written, what, ())


def _check(output: Made, made: Any, written: Json, what: str, place: Place) -> None:
    if _are_equal(made, written):
        return
    made = _opened(made)
    if isinstance(made, Iterator) and isinstance(written, list):
        made = list(made)
        if written and not made:
            raise InvalidInput(f"{at(what, place)} holds an iterator that cannot be checked. Return a list.")
    if isinstance(made, dict) and isinstance(written, dict):
        _check_map(output, made, written, what, place)
    elif isinstance(made, list | tuple | deque) and isinstance(written, list) and len(made) == len(written):
        for index, (one, other) in enumerate(zip(made, written, strict=True)):
            _check(output, one, other, what, (*place, index))
    elif isinstance(made, set | frozenset) and isinstance(written, list):
        for member in made:  # the two dumps may differ in order
            _check(output, member, _written_alone(member), what, place)
    elif (loss := _loss(made, written)) and not (written is None and output.is_null_on_purpose(place)):
        raise InvalidInput(f"{at(what, place)} {loss}")


def check_writable(made: Any, fault: ValueError, what: str) -> None:
    """Raises InvalidInput for the field that caused this fault of pydantic's, which names none."""
    for place, leaf in leaves(made):
        if isinstance(leaf, str) and has_surrogate(leaf):
            raise InvalidInput(f"{at(what, place)} {SURROGATE}")
        try:
            to_jsonable_python(leaf)
        except ValueError as own:
            if isinstance(own, UnicodeDecodeError) and isinstance(fault, UnicodeDecodeError):
                raise InvalidInput(
                    f"{at(what, place)} holds bytes that are not UTF-8 text. Encode them, as with Base64."
                ) from None
            if str(own) in str(fault):
                raise InvalidInput(f"{at(what, place)} does not fit JSON. {own}. Convert it.") from None


def _are_equal(made: Any, written: Json) -> bool:
    try:
        return (made == written) is True
    except Exception:  # such as an array, or a signalling NaN
        return False


def _opened(made: Any) -> Any:
    """The members of a model or dataclass that the dump left whole, and the value of an enum."""
    if isinstance(made, RootModel):
        return _opened(made.root)
    if isinstance(made, BaseModel):
        aliases = {name: field.serialization_alias for name, field in type(made).model_fields.items()}
        return {aliases.get(name) or name: member for name, member in made}
    if is_dataclass(made):
        return {field.name: getattr(made, field.name) for field in fields(made)}
    return made.value if isinstance(made, Enum) else made


def _check_map(output: Made, made: dict[Any, Any], written: dict[str, Json], what: str, place: Place) -> None:
    seen = set()
    is_parallel = len(made) == len(written) and not all(type(key) is str for key in made)
    for (key, member), written_key in zip(made.items(), written if is_parallel else made, strict=True):
        text = key
        if type(key) is not str or has_surrogate(key):
            text = written_key if is_parallel else _key_text(key)
            for part in key if isinstance(key, tuple) else [key]:
                if text in written and (loss := _key_loss(_opened(part), text)):
                    raise InvalidInput(f"{at(what, place)} has a key that {loss}")
        if text in written:  # otherwise a serialiser for JSON alone left it out
            if text in seen:
                raise InvalidInput(
                    f"{at(what, place)} has two keys that are both {text!r:.70} as text. "
                    "Use text for every key."
                )
            seen.add(text)
            _check(output, member, written[text], what, (*place, text))


def _key_text(key: Any) -> Any:
    if isinstance(key, str) and has_surrogate(key):
        return key.encode(errors="surrogatepass").decode(errors="replace")
    return next(iter(_written_alone({key: None})))


def _key_loss(key: Any, text: str) -> str | None:
    if isinstance(key, str):
        return SURROGATE if has_surrogate(key) else None
    return _loss(key, None if isinstance(key, float) else text)


def _written_alone(made: Any) -> Json:
    return to_jsonable_python(made, inf_nan_mode="null", bytes_mode="hex", fallback=repr)


def _loss(made: Any, written: Json) -> str | None:
    """How a single value was damaged, if it was, with the fix."""
    match made:
        case float() if written is None and not math.isfinite(made):
            return NOT_FINITE
        case Decimal() if not made.is_finite() and written == str(made):
            return NOT_FINITE
        case int() if isinstance(written, float) and abs(made) > 2**53 and written != made:
            return "holds a whole number that a float would round. Make the field an int or a Decimal."
        case _ if isinstance(made, _SECRET_TYPES) and written and written in (str(made), _ASTERISKS):
            return (
                f"holds a {type(made).__name__}, which would arrive as asterisks. "
                "Leave it out, or return plain text if it may be stored."
            )
        case datetime() | time() if (offset := made.utcoffset()) and offset.total_seconds() % 60:
            return "holds a time whose offset has seconds, which would be dropped. Convert it to UTC."
        case re.Pattern() if written == made.pattern and made.flags != re.compile(made.pattern).flags:
            return "holds a pattern whose flags would be dropped. Write them in the pattern, as (?i)."
    return None

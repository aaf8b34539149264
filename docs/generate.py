"""Writes the parts of the docs that follow from the code, each between its markers. `make docs` runs it."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from tickseal import Engine, Registry
from tickseal.base.values import Json
from tickseal.contrib import http, llm
from tickseal.run import tables
from tickseal.run.fold import RULES
from tickseal.settings import Settings

DOCS = Path(__file__).parent
MARKED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

# Where each top-level key of tickseal.toml is explained.
SETTING_PAGES = {
    **dict.fromkeys(["handlers", "store", "tenant", "api"], "cli.md#settings"),
    **dict.fromkeys(["approvals", "people"], "approvals.md#the-policy"),
    "chat": "approvals.md#in-chat",
    **dict.fromkeys(["processes", "calls", "start_method"], "handlers.md#processes"),
    "throttles": "connections.md#throttles",
    "grants": "handlers.md#secrets",
    "hooks": "hooks.md",
    "connections": "connections.md#connections",
    "fetch": "connections.md#httpfetch-t1",
}


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def names(texts: Iterable[str]) -> str:
    return ", ".join(f"`{text}`" for text in texts)


def methods() -> str:
    rows = []
    for name, method in inspect.getmembers(Engine, callable):
        if name.startswith("_"):
            continue
        signature = re.sub(
            r"\b(?:[a-z_]\w*\.)+(?=[A-Za-z])|(?<=\()self(?:, )?", "", str(inspect.signature(method))
        )
        signature = re.sub(r"Optional\[(Literal\[.*?\])\]", r"\1 | None", signature)  # as Python 3.14 has it
        summary = " ".join((inspect.getdoc(method) or "").split("\n\n")[0].split())
        call = signature.replace("<class 'bool'>", "bool")
        rows.append([f"`{name}{call}`", summary])
    return table(["Method", "Does"], rows)


def step_types() -> str:
    def fields(schema: Json) -> str:
        if "properties" not in schema:
            return "any"
        required = schema.get("required", [])
        return names(key if key in required else f"{key}?" for key in sorted(schema["properties"]))

    registry = Registry()
    registry.include(http.registry)
    registry.include(llm.registry)
    with (
        TemporaryDirectory() as folder,
        Engine.open(f"{folder}/state.db", registry, settings=Settings()) as engine,
    ):
        catalog = sorted(engine.catalog(), key=lambda each: each.uses)
    rows = (
        [
            f"`{each.uses}`",
            each.tier,
            fields(each.input),
            fields(each.config),
            names(each.ports),
            each.description,
        ]
        for each in catalog
    )
    return table(["Type", "Tier", "`with`", "`config`", "Declared ports", "Does"], rows)


def settings() -> str:
    root = Settings.model_json_schema()

    def leaves(path: list[str], schema: Json, required: bool) -> Iterator[list[str]]:
        default = schema.get("default")
        schema = schema.get("anyOf", [schema])[0]
        if "$ref" in schema:
            schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
        if "properties" in schema:
            for key, inner in schema["properties"].items():
                yield from leaves([*path, key], inner, key in schema.get("required", []))
        elif isinstance(inner := schema.get("additionalProperties"), dict):
            key = (
                "{" + ",".join(schema["propertyNames"]["enum"]) + "}"
                if "enum" in schema.get("propertyNames", {})
                else "NAME"
            )
            yield from leaves([*path, key], inner, False)
        else:
            shown = "required" if required else "" if default in (None, []) else f"`{json.dumps(default)}`"
            page = SETTING_PAGES[path[0]]
            yield [f"`{'.'.join(path)}`", shown, f"[{page.partition('.')[0]}]({page})"]

    return table(["Key", "Default", "See"], sorted(leaves([], root, False), key=lambda row: row[0]))


def events() -> str:
    kinds: dict[str, list[str]] = {}
    for kind in RULES:
        signers = f"{kind.role} or engine" if "origin" in kind.__struct_fields__ else kind.role
        kinds.setdefault(signers, []).append(str(kind.__struct_config__.tag))
    return table(["Signer", "Events"], ([signer, names(each)] for signer, each in kinds.items()))


def diagram(transitions: dict[str, tuple[str, ...]]) -> str:
    edges = [f"[*] --> {next(iter(transitions))}"]
    edges += [f"{old} --> {new}" for old, onward in transitions.items() for new in onward]
    return (
        "```mermaid\nstateDiagram-v2\n    direction LR\n"
        + "".join(f"    {edge}\n" for edge in edges)
        + "```\n"
    )


PARTS: dict[str, Callable[[], str]] = {
    "methods": methods,
    "step_types": step_types,
    "settings": settings,
    "events": events,
    "run": lambda: diagram(tables.RUN),
    "step": lambda: diagram(tables.STEP),
    "attempt": lambda: diagram(tables.ATTEMPT),
}


def refreshed(text: str) -> str:
    return MARKED.sub(lambda found: f"{found[1]}\n{PARTS[found[2]]()}\n{found[3]}", text)


if __name__ == "__main__":
    for page in sorted(DOCS.glob("*.md")):
        if (fresh := refreshed(text := page.read_text())) != text:
            page.write_text(fresh)
            print(f"Rewrote {page.name}")

"""What the `core.*` steps require of a program, beyond what their contracts' schemas can say."""

from collections.abc import Callable

from tickseal.base.durations import duration_ms, instant_ms
from tickseal.base.values import Json
from tickseal.catalog.contract import Contract
from tickseal.catalog.names import NAME_RULE, PORT_RULE, check_run_id, is_name, is_port
from tickseal.errors import InvalidInput
from tickseal.program.children import CALL, LOOP, START
from tickseal.program.problems import Problems
from tickseal.program.source import cause_and_fix
from tickseal.program.step import Step
from tickseal.program.written_schema import check_schema

_WITH_TIMEOUT = ("core.wait@1", "core.approval@1", CALL, LOOP)
_SLEEP_KEYS: dict[str, Callable[[Json], int]] = {"for": duration_ms, "until": instant_ms}


class BuiltinRules:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._first_waits: dict[str, Step] = {}  # by signal

    def ports(self, step: Step, contract: Contract) -> list[str] | None:
        """Check the step. Its ports are None if a fault leaves them unknown."""
        self._check_keys(step)
        if step.uses == "core.switch@1":
            return self._switch_ports(step)
        if step.uses == "core.sleep@1" and "with" not in step.lost:
            self._check_sleep(step)
        if step.uses == "core.wait@1" and step.config is not None:
            self._check_wait(step)
        if step.uses == START:
            self._check_start(step)
        return list(contract.ports)

    def _check_keys(self, step: Step) -> None:
        written = step.definition
        senseless = {
            "retry": written.retry,
            "deadline": written.deadline,
            "secrets": written.secrets,
            "timeout": written.timeout and step.uses not in _WITH_TIMEOUT,
        }
        for key, is_given in senseless.items():
            if is_given:
                fix = "Use `timeout`." if key == "deadline" and step.uses in _WITH_TIMEOUT else "Remove it."
                self._problems.add(
                    step.at(key), f"{step.uses} runs no handler, so `{key}` does nothing.", fix
                )
        if written.approval and step.uses == "core.approval@1":
            fix = "Give its message in `with`, and its expiry as the step's `timeout`."
            self._problems.add(step.at("approval"), "This step is itself an approval.", fix)

    def _switch_ports(self, step: Step) -> list[str] | None:
        if step.config is None:
            return None
        taken = ["default", "error", *(["rejected", "expired"] if step.approval_tier else [])]
        for index, case in enumerate(step.config["cases"]):
            at = step.at("config", "cases", index)
            if case in taken:
                self._problems.add(at, f"The port {case!r} is reserved.", "Name the case otherwise.")
            elif not is_port(case):
                self._problems.add(at, f"{case!r:.70} cannot be the name of a port.", f"Use {PORT_RULE}.")
        return [*step.config["cases"], "default"]

    def _check_sleep(self, step: Step) -> None:
        bindings = step.definition.bindings
        # A lone misspelt key is reported with the other bindings.
        if not bindings or bindings.keys() >= _SLEEP_KEYS.keys():
            fix = "Give one, as in `with: {for: 5m}`."
            self._problems.add(step.at("with"), "A sleep takes exactly one of `for` and `until`.", fix)
        for key, read in _SLEEP_KEYS.items():
            value = bindings.get(key)
            is_literal_text = isinstance(value, str) and "${{" not in value
            if is_literal_text or (key == "for" and type(value) in (int, float)):
                try:
                    read(value)
                except InvalidInput as error:
                    self._problems.add(step.at("with", key), *cause_and_fix(str(error)))

    def _check_start(self, step: Step) -> None:
        run_id = step.definition.bindings.get("id")
        if isinstance(run_id, str) and "${{" not in run_id:
            try:
                check_run_id(run_id)
            except InvalidInput as error:
                cause, _, rule = str(error).rpartition(" Use ")
                self._problems.add(step.at("with", "id"), cause, f"Use {rule}")

    def _check_wait(self, step: Step) -> None:
        signal, schema = step.config["signal"], step.config["schema"]
        if not is_name(signal):
            cause = f"{signal!r:.70} is not a signal name."
            self._problems.add(step.at("config", "signal"), cause, f"Use {NAME_RULE}.")
        if not check_schema(schema, step.at("config", "schema"), self._problems):
            step.config = None
            return
        first = self._first_waits.setdefault(signal, step)
        if first.config["schema"] != schema:
            self._problems.add(
                step.at("config", "schema"),
                f"Step {first.id!r} waits for the signal {signal!r:.70} too, with another schema.",
                "Give both the same schema, or use two signal names.",
            )

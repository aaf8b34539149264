"""Matches each step to its type in the catalog, and checks all that is static: config, secrets and ports."""

import json
from collections.abc import Callable, Iterator

from pydantic import ValidationError

from tickseal.base.advice import advice
from tickseal.base.values import Json, canonical, normalised
from tickseal.catalog.accepting import accepting_contract, names_given_otherwise
from tickseal.catalog.builtins import BUILTINS
from tickseal.catalog.contract import Contract
from tickseal.catalog.names import FAILURE_PORTS, is_secret_reference
from tickseal.catalog.registry import Registry
from tickseal.errors import InvalidInput
from tickseal.program.builtin_rules import BuiltinRules
from tickseal.program.children import LOOP
from tickseal.program.definition import Action, StepDefinition
from tickseal.program.expressions import check_template
from tickseal.program.inputs import with_defaults
from tickseal.program.places import listed
from tickseal.program.problems import Problems
from tickseal.program.source import Path, cause_and_fix
from tickseal.program.step import Step
from tickseal.program.types import standalone

_WITHOUT_ITEMS = ("core.branch@1", "core.switch@1", "core.fail@1")


class Resolver:
    def __init__(self, registry: Registry, may_read: Callable[[str, str], bool], problems: Problems) -> None:
        self._registry = registry
        self._may_read = may_read
        self._problems = problems
        self._builtins = BuiltinRules(problems)
        self._accepting: dict[str, Contract] = {}  # by `uses`
        self._good_configs: dict[tuple[str, bytes], Json] = {}

    def resolve(self, step: Step) -> None:
        self._resolve_action(step)
        if step.has_items:
            self._resolve_items(step)
        if step.definition.compensate:
            self._resolve_compensation(step, step.definition.compensate)

    def _resolve_items(self, step: Step) -> None:
        if step.uses in _WITHOUT_ITEMS:
            cause = f"{step.uses} decides where the run goes, so it cannot run once for each item."
            self._problems.add(step.at("for_each"), cause, "Move it into a workflow, and call that for each.")
            step.ports = None
        elif step.ports is not None:
            failures = (*FAILURE_PORTS, "exhausted") if step.uses == LOOP else FAILURE_PORTS
            step.ports = ["success", *(port for port in step.ports if port in failures)]

    def _resolve_compensation(self, step: Step, action: Action) -> None:
        compensation = Step(
            step.id, step.at("compensate"), StepDefinition.model_construct(**dict(action)), set()
        )
        if step.uses == "core.fail@1":
            self._problems.add(
                compensation.path, "core.fail@1 leaves nothing to compensate.", "Remove the key."
            )
        elif compensation.uses in BUILTINS:
            self._problems.add(
                compensation.at("uses"), "A built-in step cannot compensate anything.", "Name a handler."
            )
        else:
            self._resolve_action(compensation)
            step.compensation = compensation

    def _resolve_action(self, step: Step) -> None:
        if "uses" in step.lost:
            return
        step.handler = self._registry.get(step.uses)
        try:
            step.contract = step.handler.contract if step.handler else BUILTINS.get(step.uses)
        except InvalidInput as error:
            self._problems.add(step.at("uses"), *cause_and_fix(str(error)))
            return
        if step.contract is None:
            self._report_unknown_type(step.at("uses"), step.uses)
            return
        if step.uses not in self._accepting:
            self._accepting[step.uses] = accepting_contract(step.handler) if step.handler else step.contract
        step.accepts = self._accepting[step.uses]
        if "config" not in step.lost:
            step.config = self._config(step, step.accepts)
        if step.handler:
            step.ports = [*step.contract.ports, "error", "timeout"]
            self._check_secrets(step, step.contract.secrets, step.handler.name)
        else:
            step.ports = self._builtins.ports(step, step.contract)
        if step.ports is not None and (step.approval_tier or "approval" in step.lost):
            step.ports += [port for port in ("rejected", "expired") if port not in step.ports]
        self._check_optional(step, step.contract)

    def _report_unknown_type(self, at: Path, uses: str) -> None:
        known = [*(handler.uses for handler in self._registry), *BUILTINS]
        name, _, version = uses.partition("@")
        if versions := [other for other in known if other.startswith(f"{name}@")]:
            cause = f"{name} has no version {version!r:.20}." if version else f"{name} needs a version."
            self._problems.add(at, cause, f"Use {listed(versions)}.")
        else:
            fix = "Register a handler of that name, and check which registry TICKSEAL_HANDLERS names."
            self._problems.add_unknown_type(at, uses, self._problems.suggest(uses, known, fix))

    def _config(self, step: Step, contract: Contract) -> Json:
        """The config with its defaults, or None if it is faulty."""
        written = step.definition.config
        key = (step.uses, canonical(written))
        if key not in self._good_configs:
            before = len(self._problems)
            expressions = set(_expression_paths(written, ()))
            for path in sorted(expressions, key=str):
                cause = "Config is static, so it cannot hold an expression."
                self._problems.add(
                    step.at("config", *path), cause, "Write a fixed value, or pass it in `with`."
                )
            for fault in check_template(written, {}, standalone(contract.config)).faults:
                if tuple(fault.path) not in expressions:
                    self._problems.add(step.at("config", *fault.path), fault.cause, fault.fix)
            config = self._filled(step, contract) if len(self._problems) == before else None
            if config is None:
                return None
            self._good_configs[key] = config
        return self._good_configs[key]

    def _filled(self, step: Step, contract: Contract) -> Json:
        config = with_defaults(contract.config, step.definition.config, "The config")
        if step.handler is None or (model := step.handler.config_model) is None:
            return config
        listed_fields = step.handler.contract.config.get("properties", {})
        try:
            # The model knows what its schema does not: its validators, and the defaults that it computes.
            dumped = model.model_validate_json(canonical(config)).model_dump(mode="json", by_alias=True)
            given = config.keys() | names_given_otherwise(contract.config, config)
            for key, schema in listed_fields.items():
                if key in dumped and key not in given:
                    # A set is dumped in an order that differs from one process to the next.
                    config[key] = (
                        sorted(dumped[key], key=canonical) if "uniqueItems" in schema else dumped[key]
                    )
            return normalised(config, "The config")
        except ValidationError as error:
            self._problems.add_invalid(model, error, step.at("config"))
        except InvalidInput as error:
            self._problems.add(step.at("config"), *cause_and_fix(str(error)))
        return None

    def _check_secrets(self, step: Step, slots: list[str], handler_name: str) -> None:
        given = step.definition.secrets
        missing = [] if "secrets" in step.lost else [slot for slot in slots if slot not in given]
        for slot, reference in given.items():
            at = step.at("secrets", slot)
            if slot not in slots:
                self._problems.add(at, f"{step.uses} has no such slot.", self._problems.choose(slot, slots))
                missing = [other for other in missing if other != self._problems.nearest(slot, slots)]
            elif not is_secret_reference(reference):
                # Not quoted, as it may be the secret itself.
                self._problems.add(
                    at,
                    "This is not a reference to a secret.",
                    advice("Write one like shop/api-key, and store the value with", "secrets set REFERENCE"),
                )
            elif not self._may_read(handler_name, reference):
                self._problems.add(
                    at,
                    f"The deployment does not grant the secret {reference} to {handler_name}.",
                    f"List it for {json.dumps(handler_name)} under [grants] in tickseal.toml.",
                )
        for slot in missing:
            fix = f"Add `secrets: {{{slot}: REFERENCE}}`."
            self._problems.add(step.at("secrets"), f"{step.uses} needs the secret {slot!r}.", fix)

    def _check_optional(self, step: Step, contract: Contract) -> None:
        if not step.definition.optional:
            return
        if step.uses == "core.approval@1":
            cause, fix = (
                "An approval cannot be optional.",
                "Route its ports `rejected` and `expired` instead.",
            )
            self._problems.add(step.at("optional"), cause, fix)
        elif "success" not in contract.ports and not step.has_items:
            fix = "Route its ports `error` and `timeout` instead." if step.handler else "Remove the key."
            self._problems.add(step.at("optional"), f"{step.uses} has no `success` port to go on by.", fix)


def _expression_paths(value: Json, path: Path) -> Iterator[Path]:
    if isinstance(value, str) and "${{" in value:
        yield path
    elif isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _expression_paths(child, (*path, key))

"""Evaluates a CloudFormation template, as far as a stack on one machine needs it.

Names follow from the stack's name and the logical id, so every value is known before anything is built.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from tickseal.base.advice import advice
from tickseal.errors import InvalidInput

ACCOUNT = "123456789012"  # moto's
REGION = "us-east-1"
FUNCTION = "AWS::Serverless::Function"

Properties = dict[str, Any]

_NO_VALUE = object()
_ARNS = {
    "AWS::DynamoDB::Table": f"arn:aws:dynamodb:{REGION}:{ACCOUNT}:table/",
    "AWS::S3::Bucket": "arn:aws:s3:::",
    "AWS::SQS::Queue": f"arn:aws:sqs:{REGION}:{ACCOUNT}:",
    FUNCTION: f"arn:aws:lambda:{REGION}:{ACCOUNT}:function:",
}
_NAME_KEYS = ("TableName", "BucketName", "QueueName", "FunctionName", "Name")


class _Loader(yaml.SafeLoader):
    def intrinsic(self, tag: str, node: Any) -> Properties:
        """Reads `!Ref Name` as `{"Ref": "Name"}` and `!Sub text` as `{"Fn::Sub": "text"}`."""
        construct: dict[str, Any] = {"scalar": self.construct_scalar, "sequence": self.construct_sequence}
        value = construct.get(node.id, self.construct_mapping)(node)
        return {tag if tag in ("Ref", "Condition") else f"Fn::{tag}": value}


_Loader.add_multi_constructor("!", _Loader.intrinsic)


def read_template(path: Path) -> Properties:
    try:
        document = yaml.load(path.read_bytes(), _Loader)
    except yaml.YAMLError as fault:
        raise InvalidInput(f"{path}: Cannot read it: {' '.join(str(fault).split())}. Correct it.") from None
    if not isinstance(document, dict) or not isinstance(document.get("Resources"), dict):
        raise InvalidInput(advice(f"{path} has no Resources. Use the template that this writes", "init"))
    return document


def text(value: Any) -> str:
    """A scalar as CloudFormation spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


class Template:
    def __init__(self, document: Properties, overrides: Mapping[str, str], stack: str, aws_url: str) -> None:
        self._document = document
        self._stack = stack
        self._aws_url = aws_url
        self._values: Properties = _parameters(document.get("Parameters", {}), overrides) | {
            "AWS::AccountId": ACCOUNT,
            "AWS::NoValue": _NO_VALUE,
            "AWS::Partition": "aws",
            "AWS::Region": REGION,
            "AWS::StackName": stack,
            "AWS::URLSuffix": "localhost",
        }
        self._resources = {
            name: resource
            for name, resource in document["Resources"].items()
            if "Condition" not in resource or self._holds(resource["Condition"])
        }

    def each(self, kind: str) -> Iterator[tuple[str, Properties]]:
        for name, resource in self._resources.items():
            if resource["Type"] == kind:
                shared = self._document.get("Globals", {}).get(kind.removeprefix("AWS::Serverless::"), {})
                yield name, _merged(self.value(shared), self.value(resource.get("Properties", {})))

    def name(self, logical_id: str) -> str:
        resource = self._resource(logical_id)
        given = resource.get("Properties", {})
        keys = ("Name",) if resource["Type"] == "AWS::Lambda::Alias" else _NAME_KEYS
        named = (self.value(given[key]) for key in keys if key in given)
        return next((name for name in named if name is not _NO_VALUE), f"{self._stack}-{logical_id.lower()}")

    def arn(self, logical_id: str) -> str:
        resource = self._resource(logical_id)
        if resource["Type"] == "AWS::Lambda::Alias":
            function = self.value(resource["Properties"]["FunctionName"]).removeprefix(_ARNS[FUNCTION])
            return f"{_ARNS[FUNCTION]}{function}:{self.name(logical_id)}"
        return _ARNS.get(resource["Type"], f"arn:aws:sandbox:{REGION}:{ACCOUNT}:") + self.name(logical_id)

    def queue_url(self, name_or_arn: str) -> str:
        return f"{self._aws_url}/{ACCOUNT}/{name_or_arn.rpartition(':')[2]}"

    def value(self, node: Any) -> Any:
        if isinstance(node, list):
            return [item for item in map(self.value, node) if item is not _NO_VALUE]
        if not isinstance(node, dict):
            return node
        if len(node) == 1:
            [(key, argument)] = node.items()
            if (
                key == "Ref"
                or str(key).startswith("Fn::")
                or (key == "Condition" and isinstance(argument, str))
            ):
                return self._intrinsic(key.removeprefix("Fn::"), argument)
        return {key: item for key in node if (item := self.value(node[key])) is not _NO_VALUE}

    def _intrinsic(self, name: str, argument: Any) -> Any:
        if name == "If":  # the other branch may name a resource that does not exist
            return self.value(argument[1 if self._holds(argument[0]) else 2])
        match name, self.value(argument):
            case "Ref" | "GetAtt", str(reference):
                return self._lookup(reference)
            case "GetAtt", [resource, attribute]:
                return self._lookup(f"{resource}.{attribute}")
            case ("Sub", str(pattern)) | ("Sub", [str(pattern)]):
                return self._substituted(pattern, {})
            case "Sub", [str(pattern), dict(variables)]:
                return self._substituted(pattern, variables)
            case "Condition", condition:
                return self._holds(condition)
            case "FindInMap", [mapping, first, second]:
                return self._document["Mappings"][mapping][first][second]
            case _, given:
                return _computed(name, given)

    def _substituted(self, pattern: str, variables: Properties) -> str:
        def replace(match: re.Match[str]) -> str:
            name = match[1]
            if name.startswith("!"):
                return f"${{{name[1:]}}}"
            return text(variables[name] if name in variables else self._lookup(name))

        return re.sub(r"\$\{([^}]+)\}", replace, pattern)

    def _lookup(self, reference: str) -> Any:
        if reference in self._values:
            return self._values[reference]
        logical_id, _, attribute = reference.partition(".")
        match self._resource(logical_id)["Type"], attribute:
            case (_, "Arn") | ("AWS::Lambda::Alias", "" | "AliasArn"):
                return self.arn(logical_id)
            case "AWS::SQS::Queue", "" | "QueueUrl":
                return self.queue_url(self.name(logical_id))
            case _, "" | "QueueName" | "TopicName":
                return self.name(logical_id)
        raise InvalidInput(f"The sandbox has no value for {reference}. Use Ref or the attribute Arn.")

    def _holds(self, condition: str) -> bool:
        if condition not in self._document.get("Conditions", {}):
            raise InvalidInput(f"There is no condition {condition}. Add it, or correct the name.")
        return bool(self.value(self._document["Conditions"][condition]))

    def _resource(self, logical_id: str) -> Properties:
        resource: Properties | None = self._document["Resources"].get(logical_id)
        if resource is None or ("Condition" in resource and not self._holds(resource["Condition"])):
            raise InvalidInput(
                f"There is no parameter or resource {logical_id}. Correct the name or its condition."
            )
        return resource


def _computed(name: str, argument: Any) -> Any:
    match name, argument:
        case "Equals", [left, right]:
            return text(left) == text(right)
        case "Not", [condition]:
            return not condition
        case "And" | "Or", list(conditions):
            return all(conditions) if name == "And" else any(conditions)
        case "Join", [str(separator), list(parts)]:
            return separator.join(map(text, parts))
        case "Split", [str(separator), str(whole)]:
            return whole.split(separator)
        case "Select", [index, list(items)]:
            return items[int(index)]
    raise InvalidInput(f"The sandbox cannot evaluate {name} of {argument!r}. Use a parameter in its place.")


def _parameters(declared: Properties, overrides: Mapping[str, str]) -> Properties:
    for name in overrides.keys() - declared.keys():
        raise InvalidInput(f"There is no parameter {name}. It has: {', '.join(declared) or 'none'}.")
    values: Properties = {}
    for name, rules in declared.items():
        if name not in overrides and "Default" not in rules:
            raise InvalidInput(f"The parameter {name} has no default. Give --parameter {name}=VALUE.")
        value = text(overrides.get(name, rules.get("Default")))
        is_list = "List" in rules["Type"]
        items = [item.strip() for item in value.split(",")] if is_list else [value]
        for item in items:
            if wanted := _unmet_rule(item, rules):
                raise InvalidInput(f"The parameter {name} cannot be {item!r}. Give {wanted}.")
        values[name] = items if is_list else value
    return values


def _unmet_rule(value: str, rules: Properties) -> str | None:
    if (allowed := [text(each) for each in rules.get("AllowedValues", ())]) and value not in allowed:
        return " or ".join(allowed)
    if "AllowedPattern" in rules and not re.fullmatch(rules["AllowedPattern"], value):
        return f"text that matches {rules['AllowedPattern']}"
    if "Number" in rules["Type"]:
        low, high = float(rules.get("MinValue", "-inf")), float(rules.get("MaxValue", "inf"))
        if not (re.fullmatch(r"-?\d+(\.\d+)?", value) and low <= float(value) <= high):
            return f"a number from {low:g} to {high:g}"
    return None


def _merged(shared: Any, own: Any) -> Any:
    """SAM's rule for Globals: maps merge, lists add up, and anything else is replaced."""
    if isinstance(shared, dict) and isinstance(own, dict):
        return shared | {key: _merged(shared.get(key), item) for key, item in own.items()}
    return shared + own if isinstance(shared, list) and isinstance(own, list) else own

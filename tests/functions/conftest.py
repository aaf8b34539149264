"""The stack's functions on moto, each loaded from its app.py and held to its role in template.yaml."""

import json
import logging
import runpy
import shutil
from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from botocore.awsrequest import AWSResponse
from moto.core.botocore_stubber import MockRawResponse

from support.aws import template
from tickseal import Engine, ManualClock, Settings
from tickseal.engine.delivery.background import Background

ROOT = Path(__file__).parents[2]
ARN = "arn:aws:lambda:us-east-1:123456789012:function:"
OUTBOX = "approval:" + template()["Resources"]["ApprovalOutbox"]["Properties"]["Name"]
QUEUE = "http://127.0.0.1/123456789012/wake"
PARAMETERS = "arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter"


class Stack:
    def __init__(self, aws, folder, clock):
        self.aws = aws
        self.clock = clock
        self.queue = []  # (when it shows, body). moto's queue would delay in real time.
        self.queue_answer = None  # stands in for SQS's (status, headers, body)
        self.settings_file = folder / "tickseal.toml"
        self.engine = Engine.open(f"dynamodb://{aws.table}", settings=Settings(), actor="local:starter")
        self.invoke_answer = None  # stands in for Lambda's (status, headers, body)
        self._handlers = {}
        self._running = []
        self._denied = []
        self._answer, aws.answer = aws.answer, self._answer_by_role

    def event(self, name):
        return json.loads((ROOT / "events" / f"{name}.json").read_text())

    def invoke(self, target, event, remaining_ms=900_000):
        name = target.partition(":")[0]
        if name not in self._handlers:
            self._handlers[name] = runpy.run_path(str(ROOT / "functions" / name / "app.py"))["handler"]
        ends_at = self.clock.now_ms() + remaining_ms
        context = SimpleNamespace(
            function_name=name,
            memory_limit_in_mb=1769,
            invoked_function_arn=ARN + target,
            aws_request_id="request-1",
            get_remaining_time_in_millis=lambda: ends_at - self.clock.now_ms(),
        )
        self._running.append(name)
        try:
            return json.loads(json.dumps(self._handlers[name](event, context)))
        finally:
            self._running.pop()
            assert not self._denied

    def new_container(self, name):
        del self._handlers[name]

    def tick(self, **options):
        return self.invoke("tick", self.event("tick"), **options)

    def wake(self, *bodies, **options):
        """Deliver one batch, and give the positions of the messages that stay on the queue."""
        [sample] = self.event("wake")["Records"]
        records = [sample | {"messageId": str(number), "body": body} for number, body in enumerate(bodies)]
        reply = self.invoke("tick", {"Records": records}, **options)
        return [int(failure["itemIdentifier"]) for failure in reply["batchItemFailures"]]

    def take(self):
        """The next message, once its delay has passed."""
        self.queue.sort()
        shows_at, body = self.queue.pop(0)
        self.clock.sleep_ms(max(0, shows_at - self.clock.now_ms()))
        return body

    def drain(self, within_ms=60_000, **options):
        """Deliver each message that shows in that time, and count them."""
        until, count = self.clock.now_ms() + within_ms, 0
        while self.queue and min(self.queue)[0] <= until:
            assert self.wake(self.take(), **options) == []
            count += 1
            assert count < 200, "The ticks keep waking each other."
        return count

    def delays_s(self):
        return sorted((shows_at - self.clock.now_ms()) / 1000 for shows_at, _ in self.queue)

    def start(self, steps, id="run-1"):
        """Publish and start through the API."""
        status, body = self.http(
            "publish", "POST", "workflows", {"text": json.dumps({"name": "flow", "steps": steps})}
        )
        assert status == 200, body
        assert self.http("runs", "POST", "runs", {"workflow": "flow", "id": id}) == (200, id)
        return id

    def state(self, run_id):
        return self.engine.status(run_id).state

    def steps(self, run_id, kind):
        return sorted(entry.step for entry in self.engine.history(run_id).items if entry.type == kind)

    def http(self, function, method, path, body=None):
        event = self.event("approve")
        event["requestContext"]["http"]["method"] = method
        event |= {"rawPath": f"/v1/tenants/default/{path}", "body": body and json.dumps(body)}
        reply = self.invoke(function, event)
        is_lines = path.endswith("/audit")
        return reply["statusCode"], reply["body"].splitlines() if is_lines else json.loads(reply["body"])

    def may(self, function, action, resource, *keys):
        resources = template()["Resources"]
        role = resources[f"{function.title()}Role"]["Properties"]
        policies = role["Policies"] + [
            resources[ref["Ref"]]["Properties"] for ref in role["ManagedPolicyArns"]
        ]
        return any(
            _allows(statement, action, resource, keys or [""])
            for policy in policies
            for statement in policy["PolicyDocument"]["Statement"]
        )

    def _answer_by_role(self, service, operation, http):
        if service == "lambda":
            target = unquote(http.url.split("/")[-2]).removeprefix(ARN)
            self._require("lambda:InvokeFunction", "${ApprovalOutbox}" if target == OUTBOX else target)
            status, headers, body = self.invoke_answer or (
                (200, {}, json.dumps(self.invoke(target, json.loads(http.body))))
            )
            return AWSResponse(http.url, status, headers, MockRawResponse(body))
        if service == "sqs":
            status, headers, body = self._enqueue(operation, json.loads(http.body))
            return AWSResponse(http.url, status, headers, MockRawResponse(body))
        if self._running:
            for need in self._needs(service, operation, http):
                self._require(*need)
        return self._answer(service, operation, http)

    def _enqueue(self, operation, params):
        self._require(
            "sqs:SendMessage", "${WakeQueue.Arn}" if params["QueueUrl"] == QUEUE else "another queue"
        )
        entries = params["Entries"]
        if (
            operation != "SendMessageBatch"
            or len(entries) > 10
            or any(e["DelaySeconds"] > 900 for e in entries)
        ):
            self._denied.append((operation, params))  # the sender would swallow an assertion
        if self.queue_answer:
            return self.queue_answer
        self.queue += [(self.clock.now_ms() + e["DelaySeconds"] * 1000, e["MessageBody"]) for e in entries]
        return 200, {}, "{}"

    def _require(self, *need):
        if not self.may(self._running[-1], *need):
            self._denied.append((self._running[-1], *need))

    def _needs(self, service, operation, http):
        if service == "s3":
            return [(f"s3:{operation}", "${Bucket.Arn}" + unquote(http.url).partition(self.aws.bucket)[2])]
        params = json.loads(http.body)
        if service == "ssm":
            name = params.get("Name") or params["Path"]
            return [(f"ssm:{operation}", PARAMETERS + name.replace(self.aws.table, "${Table}"))]
        if "IndexName" in params:
            return [(f"dynamodb:{operation}", "${Table.Arn}/index/" + params["IndexName"])]
        parts = [
            (f"{kind}Item", part) for one in params.get("TransactItems", ()) for kind, part in one.items()
        ]
        # AWS does not say that it judges a transaction's items apart, so each action's go together.
        keys = {}
        for action, part in parts or [(operation, params)]:
            keys.setdefault(action, []).append(_partition_key(part))
        return [(f"dynamodb:{action}", "${Table.Arn}", *keys[action]) for action in keys]


def _partition_key(request):
    item = request.get("Key") or request.get("Item")
    return (item["p"] if item else request["ExpressionAttributeValues"][":p"])["S"]


def _allows(statement, action, resource, keys):
    named = statement["Resource"] if isinstance(statement["Resource"], list) else [statement["Resource"]]
    patterns = [one.get("Fn::Sub") or f"${{{one.get('Ref') or one['Fn::GetAtt']}}}" for one in named]
    hook_secrets = template()["Parameters"]["HookSecrets"]["Default"]
    patterns = [pattern.replace("${HookSecrets}", hook_secrets) for pattern in patterns]
    leading = (
        statement.get("Condition", {}).get("ForAllValues:StringLike", {}).get("dynamodb:LeadingKeys", ["*"])
    )
    return (
        action in statement["Action"]
        and any(fnmatchcase(resource, pattern) for pattern in patterns)
        and all(any(fnmatchcase(key, pattern) for pattern in leading) for key in keys)
    )


@pytest.fixture
def stack(aws, tmp_path, monkeypatch):
    # The functions share this process, so a request's role is known only if they run one at a time.
    monkeypatch.setattr(Background, "_spawn", lambda _, carry: carry())
    shutil.copy(ROOT / "tickseal.toml", tmp_path)
    monkeypatch.syspath_prepend(ROOT)
    store = template()["Globals"]["Function"]["Environment"]["Variables"]["TICKSEAL_STORE"]["Fn::Sub"]
    for name, value in {
        "LAMBDA_TASK_ROOT": str(tmp_path),
        "TICKSEAL_STORE": store.replace("${Table}", aws.table).replace("${Bucket}", aws.bucket),
        "TICKSEAL_GATEWAY": ARN + OUTBOX,
        "TICKSEAL_WAKE_QUEUE": QUEUE,
        "POWERTOOLS_LOG_DEDUPLICATION_DISABLED": "true",  # or it filters pytest's own handlers for good
    }.items():
        monkeypatch.setenv(name, value)
    engines, open_engine, clock = [], Engine.open, ManualClock()

    def open_and_keep(*arguments, **options):
        engines.append(open_engine(*arguments, **options, clock=clock))
        return engines[-1]

    monkeypatch.setattr(Engine, "open", open_and_keep)
    log = logging.getLogger("tickseal")
    before = vars(log) | {"handlers": list(log.handlers)}
    yield Stack(aws, tmp_path, clock)
    for engine in engines:
        engine.close()
    # Powertools sets the package's logger up once for each process.
    vars(log).clear()
    vars(log).update(before)
    log.setLevel(before["level"])

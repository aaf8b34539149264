"""The CPU time from the start of the built approval function's process to its reply to a vote.

make build && python benchmarks/cold_start.py [ROUNDS]

It needs python3.13 on the PATH. AWS is moto in this process, so its time is not counted.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tickseal import Engine, Settings
from tickseal.api.server import serving
from tickseal.sandbox.aws_endpoint import own_moto
from tickseal.sandbox.environment import without_real_aws
from tickseal.sandbox.resources import build_resources
from tickseal.sandbox.template import Template, read_template
from tickseal.settings.handlers import load_registry
from tickseal.store.aws import Service

ROOT = Path(__file__).resolve().parents[1]
BUILT = ROOT / ".aws-sam/build"
POLICY = '[approvals.T2]\napprovers = ["lead"]\n[people.lead]\naws = "arn:aws:iam::123456789012:user/lead"\n'
INVOKE = """
import json, sys, time, types
import app
context = types.SimpleNamespace(
    function_name="approval", memory_limit_in_mb=1769, invoked_function_arn="", aws_request_id="1"
)
reply = app.handler(json.load(sys.stdin), context)
print(json.dumps([reply["statusCode"], time.process_time()]))
"""


def vote_cpu_s(run_id: str, variables: dict[str, str]) -> float:
    event = (ROOT / "events/approve.json").read_text().replace("notice-1", run_id)
    printed = subprocess.check_output(
        ["python3.13", "-S", "-c", INVOKE],
        input=event,
        text=True,
        cwd=BUILT / "ApprovalFunction",
        env=os.environ | variables | {"PYTHONPATH": str(BUILT / "Layer/python")},
    )
    status, cpu_s = json.loads(printed.splitlines()[-1])
    assert status == 200 and "WARNING" not in printed, printed
    return float(cpu_s)


def main(rounds: int) -> None:
    os.chdir(ROOT)
    with (
        serving(own_moto()) as server,
        without_real_aws(server.url),
        tempfile.TemporaryDirectory() as task_root,
    ):
        template = Template(read_template(ROOT / "template.yaml"), {}, "bench", server.url)
        build_resources(template)
        queue = Service("sqs", "moto").call("get_queue_url", QueueName=template.name("WakeQueue"))
        store = f"dynamodb://{template.name('Table')}?bucket={template.name('Bucket')}"
        Path(task_root, "tickseal.toml").write_text(POLICY)
        variables = {
            "LAMBDA_TASK_ROOT": task_root,
            "TICKSEAL_STORE": store,
            "TICKSEAL_WAKE_QUEUE": queue["QueueUrl"],
        }
        with Engine.open(store, load_registry("handlers:registry"), settings=Settings()) as engine:
            engine.publish_text(**json.loads(json.loads((ROOT / "events/publish.json").read_text())["body"]))
            runs = [engine.start("notice", {"text": "Closed on Monday"}) for _ in range(rounds)]
            engine.run_workflow_tick()
            times_s = [vote_cpu_s(run, variables) for run in runs]
            engine.run_workflow_tick()
            assert all(engine.status(run).state == "completed" for run in runs)
    print(f"{statistics.median(times_s):.2f} s of CPU ({min(times_s):.2f}-{max(times_s):.2f})")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)

"""Puts the sandbox's parts together, and takes them apart again."""

import secrets
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tickseal.api.http import Request, Response
from tickseal.api.replies import error_reply
from tickseal.api.server import App, serving
from tickseal.base.clock import SystemClock
from tickseal.engine.execution.processes import Reaper
from tickseal.engine.execution.starters import must_spawn
from tickseal.errors import InvalidInput, NotFound, Unavailable
from tickseal.sandbox import api_gateway, aws_endpoint
from tickseal.sandbox.chat import page
from tickseal.sandbox.chat.service import Callback
from tickseal.sandbox.chat.stand_in import ChatStandIn
from tickseal.sandbox.environment import function_environment, without_real_aws
from tickseal.sandbox.functions import Functions, Log
from tickseal.sandbox.plan import Plan, read_plan
from tickseal.sandbox.resources import build_resources
from tickseal.sandbox.template import Template, read_template
from tickseal.sandbox.triggers import follow_queue, follow_schedule
from tickseal.scaffold import FILES
from tickseal.settings import SETTINGS_FILE, load_settings
from tickseal.store import open_store

TEMPLATE_FILE = "template.yaml"


class Sandbox(NamedTuple):
    api: str
    aws_endpoint: str
    chat: str
    stack: str
    template: str


@contextmanager
def running(
    project: Path, *, port: int, moto_url: str | None, parameters: Mapping[str, str], log: Log
) -> Iterator[Sandbox]:
    """Enter it before any thread starts, as it forks. Meanwhile this process's AWS is the sandbox's."""
    path = (project if (project / TEMPLATE_FILE).exists() else FILES) / TEMPLATE_FILE
    name = f"sandbox-{secrets.token_hex(3)}"  # new each time, as the user's moto may hold an earlier stack
    # The API's port serves each of these under its path prefix. Stand-ins for other services go here.
    apps: dict[str, App] = {}
    with ExitStack() as parts:
        reaper = Reaper(spawns=must_spawn(None))
        parts.callback(reaper.end)
        api = parts.enter_context(serving(_by_prefix(apps), port, body_bytes_max=api_gateway.BODY_BYTES_MAX))
        endpoint = aws_endpoint.AwsEndpoint()
        aws_url = parts.enter_context(serving(endpoint, body_bytes_max=aws_endpoint.BODY_BYTES_MAX)).url
        parts.enter_context(without_real_aws(aws_url))

        document = read_template(path)
        with _blaming(path):
            template = Template(document, parameters, name, aws_url)
            plan = read_plan(template, path.parent)
        moto = aws_endpoint.users_moto(moto_url) if moto_url else aws_endpoint.own_moto()
        task_root = _task_root(project, parts)
        chat = ChatStandIn(SystemClock())
        chat.url = api.url + page.PATH
        functions = Functions(
            plan, project, lambda spec: function_environment(spec, aws_url, chat.url, task_root), reaper, log
        )
        parts.callback(functions.close)
        endpoint.connect(moto, functions)
        with _blaming(path):
            build_resources(template)
        _store_credentials(plan, chat.credentials)
        functions.warm_up()

        gateway = apps["/"] = api_gateway.ApiGateway(plan.routes, functions)

        def call_back(tool: str, callback: Callback) -> Response:
            headers = callback.headers | {"host": api.url.removeprefix("http://")}
            return gateway(Request("POST", f"/callbacks/{tool}", body=callback.body, headers=headers))

        apps[page.PATH] = page.ChatPage(chat, load_settings(task_root / SETTINGS_FILE).people, call_back)
        parts.callback(_start_triggers(plan, functions, log))
        yield Sandbox(api.url, aws_url, chat.url, name, str(path))


def _store_credentials(plan: Plan, credentials: Mapping[str, str]) -> None:
    for location in {spec.environment.get("TICKSEAL_STORE", "") for spec in plan.functions}:
        if location.startswith("dynamodb://"):  # a file would be a real store, with real credentials
            store, vault = open_store(location)
            with closing(store):
                for name, value in credentials.items():
                    vault.put(name, value, replace=True)


def _by_prefix(apps: dict[str, App]) -> App:
    def answer(request: Request) -> Response:
        for prefix in sorted(apps, key=len, reverse=True):
            if f"{request.path}/".startswith(f"{prefix.rstrip('/')}/"):
                return apps[prefix](request)
        return error_reply(NotFound("No such path.") if apps else Unavailable("Still starting. Try again."))

    return answer


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except InvalidInput as fault:
        raise InvalidInput(f"{path}: {fault}") from None
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as fault:
        raise InvalidInput(
            f"{path}: A part is missing or has the wrong shape ({type(fault).__name__}: {fault}). "
            "Find it with: sam validate --lint"
        ) from None


def _task_root(project: Path, parts: ExitStack) -> Path:
    """A copy of the settings, so that all containers agree on them even if the file is edited."""
    folder = Path(parts.enter_context(TemporaryDirectory(prefix="tickseal-sandbox-")))
    if (project / SETTINGS_FILE).exists():
        shutil.copyfile(project / SETTINGS_FILE, folder / SETTINGS_FILE)
    else:
        (folder / SETTINGS_FILE).touch()
    return folder


def _start_triggers(plan: Plan, functions: Functions, log: Log) -> Callable[[], None]:
    """Returns what stops them."""
    stop = threading.Event()
    for schedule in plan.schedules:
        threading.Thread(target=follow_schedule, args=(schedule, functions, stop), daemon=True).start()
    for mapping in plan.mappings:
        threading.Thread(target=follow_queue, args=(mapping, functions, stop, log), daemon=True).start()
    return stop.set

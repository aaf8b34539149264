"""The operations that an `Engine` on a store and a `Client` of a stack both have.

The HTTP API, its OpenAPI document and the reference take their arguments and summaries from here.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, Self

from tickseal.engine.scheduling.options import Observer
from tickseal.layout.document import WorkflowLayout
from tickseal.operations.approval_models import ApprovalEvidence, ApprovalRequest
from tickseal.operations.definitions import Given, text_of
from tickseal.operations.models import (
    Affected,
    Checked,
    Draft,
    HistoryEntry,
    Page,
    RedrivePlan,
    RunSummary,
    StepAttempt,
    StepDetail,
    Stranded,
    Switches,
    Validated,
    Verification,
    WorkflowRun,
    WorkflowVersion,
)
from tickseal.operations.reference import Diff, StepType
from tickseal.run.fields import Action
from tickseal.run.tables import RunStateName


class Operations(Protocol):
    @property
    @abstractmethod
    def tenant(self) -> str: ...

    @property
    @abstractmethod
    def actor(self) -> str: ...

    @abstractmethod
    def acting(self, *, actor: str | None = None, tenant: str | None = None) -> Self:
        """The same engine for another caller or tenant. The actor is an identity, like `local:ada`."""

    @abstractmethod
    def drive(
        self, run_id: str, observe: Observer | None = None, should_stop: Callable[[], bool] = bool
    ) -> None:
        """Advance one run and its children until it ends, or needs a person, a signal or a long timer."""

    @abstractmethod
    def close(self) -> None:
        """End the handler processes, and close the store."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def validate(self, program: Given) -> Validated:
        """As `validate_text`, for a path or a dict."""
        return self.validate_text(*text_of(program))

    def publish(self, program: Given) -> WorkflowVersion:
        """As `publish_text`, for a path or a dict."""
        return self.publish_text(*text_of(program))

    def set_layout(self, workflow: str, layout: Given) -> WorkflowLayout:
        """As `set_layout_text`, for a path or a dict."""
        return self.set_layout_text(workflow, *text_of(layout))

    # Workflows.

    @abstractmethod
    def validate_text(self, text: str, file: str = "<program>", beside: list[str] | None = None) -> Validated:
        """Check a program against this deployment's catalog, and store nothing.

        It may call the programs whose texts are `beside` it, as if they had been published first.
        """

    @abstractmethod
    def check_text(self, text: str) -> Checked:
        """A program's faults, each with its step, for an editor. Having some is no error."""

    @abstractmethod
    def publish_text(self, text: str, file: str = "<program>") -> WorkflowVersion:
        """Seal a program as its workflow's next version, unless it is the latest already."""

    @abstractmethod
    def workflows(self) -> list[WorkflowVersion]:
        """The latest version of each workflow."""

    @abstractmethod
    def versions(self, workflow: str) -> list[WorkflowVersion]:
        """A workflow's versions, oldest first."""

    @abstractmethod
    def draft(self, workflow: str) -> Draft:
        """The text that is being edited. No run reads it."""

    @abstractmethod
    def save_draft(self, workflow: str, text: str, revision: int = 0) -> Draft:
        """Replace the revision of the draft that was read. It need not be a valid program."""

    @abstractmethod
    def layout(self, workflow: str) -> WorkflowLayout:
        """The canvas of the draft, or with `NAME@VERSION` that version's own copy."""

    @abstractmethod
    def set_layout_text(self, workflow: str, text: str, file: str = "<layout>") -> WorkflowLayout:
        """Replace a canvas. No seal or run changes."""

    @abstractmethod
    def catalog(self) -> list[StepType]:
        """The step types that a program can use here: the built-ins, then the handlers."""

    @abstractmethod
    def schema(self) -> dict[str, Any]:
        """A JSON Schema of programs with these step types, for editors."""

    @abstractmethod
    def program(self, workflow: str) -> dict[str, Any]:
        """The sealed document of `NAME@VERSION`, by default the latest."""

    @abstractmethod
    def program_text(self, text: str, file: str = "<program>") -> dict[str, Any]:
        """The sealed document that publishing a program would store."""

    @abstractmethod
    def diff(self, workflow: str, to: str | None = None) -> Diff:
        """What changed from one `NAME@VERSION` to another, by default the latest."""

    @abstractmethod
    def diff_text(self, text: str, file: str = "<program>") -> Diff:
        """What publishing a program would change from the latest version."""

    # Runs.

    @abstractmethod
    def start(self, workflow: str, input: Any = None, id: str | None = None) -> str:
        """Start a run of `NAME` or `NAME@VERSION`. The same id and input again give the same run."""

    @abstractmethod
    def status(
        self, run_id: str, cursor: str | None = None, limit: int | None = None, brief: bool = False
    ) -> WorkflowRun:
        """A run, its steps, and why it waits. `brief` leaves out items, compensations and steps' outputs."""

    @abstractmethod
    def runs(
        self,
        workflow: str | None = None,
        state: RunStateName | None = None,
        cursor: str | None = None,
        limit: int | None = 100,
    ) -> Page[RunSummary]:
        """Runs, newest first."""

    @abstractmethod
    def history(self, run_id: str, cursor: str | None = None, limit: int | None = None) -> Page[HistoryEntry]:
        """A run's events, in order. The limit counts records, each of which holds one or more."""

    @abstractmethod
    def step(self, run_id: str, step: str) -> StepDetail:
        """One step, item or compensation, with its input, output and attempts."""

    @abstractmethod
    def attempts(self, run_id: str, step: str) -> list[StepAttempt]:
        """Each call of one step's handler, polls included."""

    @abstractmethod
    def signal(self, run_id: str, name: str, data: Any = None, id: str | None = None) -> RunSummary:
        """Send a signal. It is kept if its wait has not begun, and counts once for each name and `id`."""

    @abstractmethod
    def cancel(self, run_id: str, compensate: bool = True) -> RunSummary:
        """Start nothing more. The run is cancelled once what is in flight has settled."""

    # Runs that need a person.

    @abstractmethod
    def dead_letters(self, cursor: str | None = None, limit: int | None = 100) -> Page[RunSummary]:
        """The runs that need a person: failed, unreadable, or with a step to resolve."""

    @abstractmethod
    def resolve(
        self,
        run_id: str,
        step: str,
        action: Action,
        output: Any = None,
        port: str | None = None,
        attempt: int | None = None,
        effect: str | None = None,
    ) -> RunSummary:
        """Settle a step that waits as `outcome_unknown` or `changed`, at the attempt that was shown."""

    @abstractmethod
    def dismiss(self, run_id: str) -> RunSummary:
        """Take a run off the dead letters. Its log stays."""

    @abstractmethod
    def redrive(self, run_id: str, version: int | None = None) -> RunSummary:
        """Start the one new run that takes up a failed run's work, on its own version or on that one."""

    @abstractmethod
    def plan_redrive(self, run_id: str, version: int | None = None) -> RedrivePlan:
        """What a redrive would inherit, run and hold, as far as can be known. It changes nothing."""

    @abstractmethod
    def redrive_all(
        self,
        workflow: str | None = None,
        version: int | None = None,
        dry_run: bool = False,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> Page[Affected]:
        """Redrive each failed run among the dead letters, or those of `NAME` or `NAME@VERSION`."""

    @abstractmethod
    def cancel_all(
        self,
        workflow: str | None = None,
        state: RunStateName | None = None,
        compensate: bool = True,
        dry_run: bool = False,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> Page[Affected]:
        """Cancel each live run that the filters of `runs` match. At least one filter must be given."""

    # Approvals.

    @abstractmethod
    def approvals(
        self, run_id: str | None = None, cursor: str | None = None, limit: int | None = 100
    ) -> Page[ApprovalRequest]:
        """The open requests, each with the exact input that it would let run."""

    @abstractmethod
    def approve(
        self, run_id: str, step: str, comment: str = "", request: str | None = None
    ) -> ApprovalRequest:
        """Vote for the open request whose id is `request`. Only a step's first request may go unnamed."""

    @abstractmethod
    def reject(
        self, run_id: str, step: str, comment: str = "", request: str | None = None
    ) -> ApprovalRequest:
        """Vote against an open request, named as for `approve`. One rejection is final."""

    @abstractmethod
    def approve_many(
        self, run_id: str, steps: list[str], comment: str = "", requests: list[str] | None = None
    ) -> list[ApprovalRequest]:
        """Vote for these steps' requests, whose ids are `requests`. If any vote is refused, none counts."""

    @abstractmethod
    def reject_many(
        self, run_id: str, steps: list[str], comment: str = "", requests: list[str] | None = None
    ) -> list[ApprovalRequest]:
        """Vote against these steps' requests, named as for `approve_many`. All votes count, or none."""

    @abstractmethod
    def set_chat_credential(self, reference: str, value: str) -> None:
        """Store a chat tool's credential, like `chat/slack/bot-token`. It serves every tenant."""

    # Audits.

    @abstractmethod
    def audit_export(self, run_id: str) -> Iterator[bytes]:
        """The evidence of a run and its children as JSON Lines, which verify with public keys alone."""

    @abstractmethod
    def audit_verify(self, run_id: str, keys: Mapping[str, str] | None = None) -> Verification:
        """Check every hash, signature, transition and snapshot of a stored run and its children."""

    @abstractmethod
    def audit_show(self, run_id: str, step: str) -> list[ApprovalEvidence]:
        """Who decided a step and what they saw, once all is verified. A child's is `CALLING_STEP:STEP`."""

    # The deployment.

    @abstractmethod
    def disable(self, workflow: str, reason: str) -> Switches:
        """Refuse starts of `NAME` or `NAME@VERSION`, and block its live runs, until it is enabled."""

    @abstractmethod
    def enable(self, workflow: str) -> Switches:
        """Undo the `disable` of that same name. Blocked runs go on by themselves."""

    @abstractmethod
    def check_deploy(
        self,
        fingerprints: dict[str, str] | None = None,
        connection_needs: dict[str, list[str]] | None = None,
        settings: dict[str, Any] | None = None,
    ) -> list[Stranded]:
        """The latest versions and live runs that these handlers and settings could not finish.

        Each argument stands for what is about to be deployed, and defaults to what is deployed now.
        """

    @abstractmethod
    def set_secret(self, reference: str, value: str) -> None:
        """Store a secret for this tenant. No operation reads one back."""

    @abstractmethod
    def public_keys(self) -> dict[str, str]:
        """Every key that has signed for this store, by signer. An auditor needs these and an export."""

    @abstractmethod
    def rotate_publisher_key(self) -> str:
        """Sign versions with a new key from now on."""

    @abstractmethod
    def rotate_operator_key(self) -> str:
        """Sign starts, signals, cancels and resolutions with a new key from now on."""

    @abstractmethod
    def rotate_gateway_key(self) -> str:
        """Sign requests and votes with a new key from now on."""

"""Remembers that a local store has had an approval policy, so that a process without it cannot act there.

The mark is in the vault, where write access to the store does not reach. A shared store needs none: it
has no owner, so with no policy nobody may vote.
"""

from contextlib import suppress
from pathlib import Path

from tickseal.base.advice import advice
from tickseal.errors import Corrupt, Forbidden, Unavailable
from tickseal.journal.keys import Keyring
from tickseal.journal.survey import Survey
from tickseal.run.events import Event, RequestSigned, Voted
from tickseal.settings import SETTINGS_FILE, load_settings
from tickseal.settings.approvals import ApprovalSettings
from tickseal.store.port import Vault

# Its value is the tiers that have had a policy, like "T2 T3", or one of these two words.
MARK = "policy/tiers"
_NONE = "none"
_SOME = "some"  # the logs show a policy, though not for which tiers


class PolicyMark:
    def __init__(
        self,
        vault: Vault,
        keyring: Keyring,
        survey: Survey,
        settings: ApprovalSettings,
        store_path: Path | None,
    ) -> None:
        self._store_path = store_path
        self._vault = vault
        self._keyring = keyring
        self._survey = survey
        self._tiers: set[str] = set(settings.approvals)
        self._is_recorded = False

    def record_early(self) -> None:
        """Mark a local store that is in use as soon as it is opened with a policy, even only to read."""
        with suppress(Corrupt, Unavailable):  # `require` reports these before anything is signed
            if self._tiers and self._survey.is_local and self._vault.names("public"):
                self._record()

    def require(self, tier: str | None = None) -> None:
        """Refuse if the store has had a policy, or one for this tier, that this process lacks."""
        if not self._survey.is_local:
            return
        self._record()
        if tier in self._tiers or (tier is None and self._tiers):
            return
        # Read each time, as a policy may be added while a worker or a console runs.
        marked = (self._vault.get(MARK) or self._first_mark()).split()
        if marked != [_NONE] and (not self._tiers or tier in marked):
            table = f"[approvals.{tier}]" if self._tiers else "[approvals]"
            raise Forbidden(
                advice(
                    f"This store has had an approval policy, and this process has no {table}, so it may not "
                    "act. Go to the folder of the project's tickseal.toml, or in Python give its settings. "
                    "If the policy was removed on purpose, say so with",
                    "keys --forget-policy",
                )
            )

    def forget(self) -> None:
        """Mark just the tiers that this process has a policy for."""
        if self._survey.is_local:
            self._put(self._tiers or {_NONE}, replace=True)

    def _record(self) -> None:
        if self._tiers and not self._is_recorded:
            marked = set((self._vault.get(MARK) or "").split())
            if not self._tiers <= marked:
                self._put(self._tiers | (marked - {_NONE, _SOME}), replace=True)
            self._is_recorded = True

    def _first_mark(self) -> str:
        """Mark a vault that has no mark yet, by the project that holds the store or else by its logs."""
        words = self._tiers_of_project() or {_SOME if self._logs_show_policy() else _NONE}
        self._put(words, replace=False)  # a process with a policy may be quicker
        return self._vault.get(MARK) or _SOME

    def _tiers_of_project(self) -> set[str]:
        """The tiers in the settings file beside a store that is in use, or beside its `.tickseal` folder."""
        if self._store_path is None or not self._vault.names("public"):
            return set()
        folder = self._store_path.parent
        project = folder.parent if folder.name == ".tickseal" else folder
        return set(load_settings(project / SETTINGS_FILE).approvals)

    def _logs_show_policy(self) -> bool:
        has_signed = bool(self._vault.names("public/gateway"))
        return has_signed and any(map(_shows_policy, self._survey.gateway_events()))

    def _put(self, words: set[str], *, replace: bool) -> None:
        self._keyring.require_own_vault()
        self._vault.put(MARK, " ".join(sorted(words)), replace=replace)


def _shows_policy(event: Event) -> bool:
    """With no policy, a request has no approvers and a quorum of 1, and a voter has only an identity."""
    if isinstance(event, RequestSigned):
        return bool(event.approvers) or event.quorum != 1
    return isinstance(event, Voted) and (event.quorum != 1 or event.approver != event.identity)

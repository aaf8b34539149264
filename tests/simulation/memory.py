"""The store and the vault in memory. The contract suite holds them to the same port as the real ones."""

from dataclasses import replace

from tickseal.store.port import Document, Due
from tickseal.store.rules import check_head_changes

PAGE_RECORDS = 6  # few, so that other writers get in between the pages of one read


class MemoryStore:
    path = None
    poll_ms = 1000
    write_ms = 5
    settle_ms = 1000

    def __init__(self):
        self.logs = {}
        self.head_of = {}
        self.document_of = {}
        self.blobs = {}
        self.index = {}  # the runs and documents that have a `due_at`

    def copy(self):
        other = MemoryStore()
        vars(other).update({name: dict(table) for name, table in vars(self).items()})
        other.logs = {key: dict(log) for key, log in self.logs.items()}
        return other

    def tenants(self):
        return None

    def create(self, head, record):
        if head.key not in self.logs:
            self.logs[head.key] = {0: record}
            self._put_head(head)
        return self.logs[head.key][0].body == record.body

    def write(self, key, record, head_changes=None, park=None):
        if head_changes:
            check_head_changes(head_changes)
        log = self.logs.get(key)
        if log is None:
            return False
        if record and record.seq in log:
            return log[record.seq].body == record.body
        if park and (self.head_of[key].tip_seq != park.tip_seq or park.next_seq in log):
            return False
        if record:
            log[record.seq] = record
        if head_changes:
            self._put_head(replace(self.head_of[key], **head_changes))
        return True

    def read(self, key, from_seq):
        log = self.logs.get(key, {})
        while page := [log[seq] for seq in range(from_seq, from_seq + PAGE_RECORDS) if seq in log]:
            yield page
            if len(page) < PAGE_RECORDS:
                return
            from_seq += PAGE_RECORDS

    def head(self, key):
        return self.head_of.get(key)

    def heads(self, tenant, where, before=None):
        for head in sorted(self.head_of.values(), key=_place, reverse=True):
            if (
                head.key.tenant == tenant
                and all(getattr(where, name) in (None, getattr(head, name)) for name in _FILTERED)
                and (head.review is not None or not where.in_review)
                and (before is None or _place(head) < before)
            ):
                yield head

    def due(self, until, limit, recheck_only=False):
        return self.due_among(self.index, until, limit, recheck_only)

    def due_among(self, index, until, limit, recheck_only):
        found = []
        for key, due_at in index.items():
            head = self.head_of.get(key)
            if due_at is not None and due_at <= until and (not recheck_only or (head and head.recheck)):
                found.append(Due(key, due_at, head.workflow if head else ""))
        return sorted(found, key=lambda due: due.due_at)[:limit]

    def document(self, key):
        return self.document_of.get(key)

    def documents(self, tenant, kind, prefix="", after=None, reverse=False):
        keys = [key for key in self.document_of if key[:2] == (tenant, kind) and key.name.startswith(prefix)]
        if after is not None:
            keys = [key for key in keys if (key.name < after if reverse else key.name > after)]
        return iter([self.document_of[key] for key in sorted(keys, reverse=reverse)])

    def put_document(self, key, body, revision, due_at=None):
        found = self.document_of.get(key)
        if (found.revision if found else 0) != revision:
            return False
        self.document_of[key] = Document(key, revision + 1, body)
        self._list(key, due_at)
        return True

    def delete_document(self, key, revision):
        found = self.document_of.get(key)
        if found and found.revision != revision:
            return False
        self.document_of.pop(key, None)
        self._list(key, None)
        return True

    def blob(self, tenant, digest):
        return self.blobs.get((tenant, digest))

    def put_blob(self, tenant, digest, data):
        self.blobs[tenant, digest] = data

    def gather(self, calls):
        return [call() for call in calls]

    def close(self):
        pass

    def _put_head(self, head):
        self.head_of[head.key] = head
        self._list(head.key, head.due_at)

    def _list(self, key, due_at):
        if due_at is None:
            self.index.pop(key, None)
        else:
            self.index[key] = due_at


_FILTERED = ("workflow", "state", "live")


def _place(head):
    return head.started_at, head.key.run_id


class MemoryVault:
    def __init__(self):
        self._values = {}

    def get(self, name):
        return self._values.get(name)

    def put(self, name, value, *, replace):
        if name in self._values and not replace:
            return False
        self._values[name] = value
        return True

    def names(self, folder):
        return sorted(name for name in self._values if name.startswith(folder.rstrip("/") + "/"))

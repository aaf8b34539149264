"""What goes wrong, and the store through which it does. Actors change places around every call to it."""

from collections import Counter, deque

from greenlet import getcurrent

from simulation.memory import MemoryStore
from simulation.scheduler import Crash, require
from tickseal.errors import Unavailable

# Each is the most that one history has, as a chance at each opportunity.
RATES_MAX = {
    "crash": 0.03,
    "freeze": 0.03,
    "throttled": 0.12,
    "lost reply": 0.12,
    "resent write": 0.2,
    "late write": 0.08,
    "half-seen write": 0.6,
    "lost wake-up": 0.6,
    "refused wake-up": 0.2,
    "chat outage": 0.4,
    "chat hang": 0.4,
    "clock skew": 1,
}
SKEW_MS_MAX = 1000
LAG_MS_CALM = 900  # the index never quite keeps up
DELAY_MS_MAX = 40_000  # of a freeze or a late write, and longer than any lease
HALF_SEEN_MS_MAX = 900
_LATENCIES_MS = (0, 0, 0, 0, 1, 3, 10, 40)


class Weather:
    """Each history draws its own few kinds of fault, as all at once would let nothing get far."""

    def __init__(self, rng):
        self._rng = rng
        self.counts = Counter()
        self.is_fair = rng.random() < 0.12
        kinds = [] if self.is_fair else [kind for kind in RATES_MAX if rng.random() < 0.55]
        self._rates = {kind: RATES_MAX[kind] * rng.uniform(0.2, 1) for kind in kinds}
        self.lag_ms = rng.choice([0, LAG_MS_CALM] if self.is_fair else [0, LAG_MS_CALM, 20_000])
        self.is_calm = self.is_fair

    def brings(self, kind):
        if kind in self._rates and self._rng.random() < self._rates[kind]:
            self.counts[kind] += 1
            return True
        return False

    def skew_ms(self):
        return self._rng.randint(-SKEW_MS_MAX, SKEW_MS_MAX) if self.brings("clock skew") else 0

    def clear(self):
        self._rates, self.is_calm, self.lag_ms = {}, True, min(self.lag_ms, LAG_MS_CALM)


class FaultyStore:
    path = None
    poll_ms, settle_ms = MemoryStore.poll_ms, MemoryStore.settle_ms
    write_ms = MemoryStore.write_ms

    def __init__(self, inner, scheduler, weather, rng, on_due):
        self._inner = inner
        self._scheduler = scheduler
        self._weather = weather
        self._rng = rng
        self._on_due = on_due
        self._lagging = deque()  # when an entry of the index changed, its key, and what it was before
        self._unseen_heads = {}  # by run: until when, and the head that readers get meanwhile
        self._unseen_records = {}  # by run: until when, and the record's number

    def tenants(self):
        return None

    def create(self, head, record):
        return self._write(head.key, self._transact, head.key, record, self._inner.create, head, record)

    def write(self, key, record, head_changes=None, park=None):
        append = self._append, key, record, head_changes, park
        if record and head_changes:
            return self._write(key, self._transact, key, record, *append)
        return self._write(key, *append)

    def put_document(self, key, body, revision, due_at=None):
        ours = []

        def put():
            if self._inner.put_document(key, body, revision, due_at):
                ours.append(self._inner.document(key))
            elif ours and self._inner.document(key) is not ours[-1]:
                raise Unavailable("A reply was lost while the document was changing.")  # as on DynamoDB
            return bool(ours)

        return self._write(key, put)

    def delete_document(self, key, revision):
        return self._write(key, self._inner.delete_document, key, revision)

    def put_blob(self, tenant, digest, data):
        return self._write(None, self._inner.put_blob, tenant, digest, data)

    def read(self, key, from_seq):
        pages = self._inner.read(key, from_seq)
        while page := self._read(self._seen_page, key, pages):
            yield page

    def head(self, key):
        return self._read(self._seen_head, key)

    def heads(self, *query):
        return self._read(self._inner.heads, *query)

    def document(self, key):
        return self._read(self._inner.document, key)

    def documents(self, *query, **options):
        return self._read(lambda: self._inner.documents(*query, **options))

    def blob(self, tenant, digest):
        return self._read(self._inner.blob, tenant, digest)

    def due(self, until, limit, recheck_only=False):
        return self._read(self._stale_due, until, limit, recheck_only)

    def gather(self, calls):
        """In any order, and one that fails does not stop the others."""
        if len(calls) == 1:
            return [calls[0]()]
        results, faults = [None] * len(calls), []
        for number in self._rng.sample(range(len(calls)), len(calls)):
            try:
                results[number] = calls[number]()
            except Exception as fault:
                faults.append(fault)
        if faults:
            raise faults[0]
        return results

    def _transact(self, key, record, call, *arguments):
        """For a while, readers may see the record and not the head, or the head and not the record."""
        before, is_new = self._inner.head(key), record.seq not in self._inner.logs.get(key, ())
        landed = call(*arguments)
        if landed and is_new and self._weather.brings("half-seen write"):
            until = self._scheduler.now + self._rng.randint(1, HALF_SEEN_MS_MAX)
            if self._rng.random() < 0.5:
                self._unseen_heads[key] = until, before
            else:
                self._unseen_records[key] = until, record.seq
        return landed

    def _seen_head(self, key):
        until, before = self._unseen_heads.get(key, (0, None))
        return before if self._scheduler.now < until else self._inner.head(key)

    def _seen_page(self, key, pages):
        until, seq = self._unseen_records.get(key, (0, None))
        return [record for record in next(pages, ()) if record.seq != seq or self._scheduler.now >= until]

    def _await_whole(self, key):
        """A transaction is answered, and lets the next write to its run begin, once all of it is seen."""
        tables = self._unseen_heads, self._unseen_records
        while (left_ms := max(each.get(key, (0,))[0] for each in tables) - self._scheduler.now) > 0:
            self._scheduler.pause(left_ms)

    def _append(self, key, *arguments):
        before = self._inner.head(key)
        landed = self._inner.write(key, *arguments)
        require(self._inner.head(key).tip_seq >= before.tip_seq, "FINDING_WORK", "an old park won", key)
        return landed

    def _stale_due(self, *query):
        while self._lagging and self._lagging[0][0] + self._weather.lag_ms <= self._scheduler.now:
            self._lagging.popleft()
        index = self._inner.index | {key: old for _, key, old in reversed(self._lagging)}
        found = self._inner.due_among(index, *query)
        if self._lagging and found != self._inner.due(*query):
            self._weather.counts["stale index"] += 1
        return found

    def _read(self, call, *arguments):
        self._set_out()
        result = call(*arguments)
        self._travel()
        return result

    def _write(self, key, call, *arguments):
        weather = self._weather
        self._set_out()
        if weather.brings("late write"):
            self._scheduler.spawn(self._delay_ms(), self._land, key, call, arguments)
            raise Unavailable("The request timed out.")
        result = self._land(key, call, arguments)
        self._travel()
        if weather.brings("resent write"):  # the SDK lost the reply, and meets its own first try
            self._scheduler.pause(self._rng.choice([0, 50, 2000]))
            result = self._land(key, call, arguments)
        if weather.brings("lost reply"):
            raise Unavailable("The reply was lost.")
        return result

    def _land(self, key, call, arguments):
        self._await_whole(key)
        index = self._inner.index
        old = index.get(key)
        result = call(*arguments)
        if index.get(key) != old:
            self._lagging.append((self._scheduler.now, key, old))
            self._on_due()
        self._await_whole(key)
        return result

    def _set_out(self):
        self._travel()
        if self._weather.brings("throttled"):
            raise Unavailable("The request was throttled.")

    def _travel(self):
        actor, weather = getcurrent(), self._weather
        if actor.is_dead or weather.brings("crash"):
            actor.is_dead = True  # so that no `finally` reaches the store
            raise Crash
        latency_ms = _LATENCIES_MS[self._rng.getrandbits(3)]
        self._scheduler.pause(self._delay_ms() if weather.brings("freeze") else latency_ms)

    def _delay_ms(self):
        return self._rng.randint(1, self._rng.choice([100, 4000, DELAY_MS_MAX, DELAY_MS_MAX]))

"""The control edges of a program: their order, who precedes whom, and the joins that can never run.

Sets of steps are bits of an int, and no walk recurses, so the longest chain costs little.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import islice

from tickseal.program.places import listed
from tickseal.program.problems import Problems
from tickseal.program.step import Step

_EVERY_STEP = -1
_CYCLE_SHOWN_MAX = 20


class Graph:
    """Fills in each step's `needs`, and reports what is wrong with them."""

    def __init__(self, steps: Mapping[str, Step], problems: Problems) -> None:
        self._steps = steps
        self._problems = problems
        self._index = {step_id: index for index, step_id in enumerate(steps)}
        # A step with a faulty edge may have meant any step, so every step counts as its ancestor, and nothing
        # that it reads is reported as a second fault.
        self._ancestors = {step.id: _EVERY_STEP if "needs" in step.lost else 0 for step in steps.values()}
        for step in steps.values():
            self._read_needs(step)
        self.order = self._parents_first()
        lineage: dict[str, int] = {}
        for step in self.order:
            ancestors = self._ancestors[step.id]
            for parent, _ in step.needs:
                ancestors |= lineage.get(parent, _EVERY_STEP)
            self._ancestors[step.id] = ancestors
            lineage[step.id] = ancestors | 1 << self._index[step.id]
        self._check_joins()

    def precedes(self, ancestor: str, step_id: str) -> bool:
        return ancestor != step_id and bool(self._ancestors[step_id] >> self._index[ancestor] & 1)

    def surely_precedes(self, ancestor: str, step_id: str) -> bool:
        return self._ancestors[step_id] != _EVERY_STEP and self.precedes(ancestor, step_id)

    def _read_needs(self, step: Step) -> None:
        edges = set()
        for index, need in enumerate(step.definition.needs):
            parent_id, dot, port = need.partition(".")
            port = port if dot else "success"
            parent = self._steps.get(parent_id)
            if parent is None:
                fix = self._problems.choose(parent_id, self._steps)
                self._problems.add(step.at("needs", index), f"There is no step {parent_id!r:.70}.", fix)
                self._ancestors[step.id] = _EVERY_STEP
            elif parent.ports is None or port in parent.ports:
                edges.add((parent_id, port))
            else:
                self._refuse_port(step, index, parent, port)
                edges.add((parent_id, ""))
        step.needs = sorted(edges)
        if step.definition.join == "merge" and not step.definition.needs and "needs" not in step.lost:
            self._problems.add(
                step.at("join"), "There are no edges to merge.", "Add `needs`, or remove `join`."
            )

    def _refuse_port(self, step: Step, index: int, parent: Step, port: str) -> None:
        ports = list(parent.ports or ())
        if nearest := self._problems.nearest(port, ports):
            fix = f"Did you mean '{parent.id}.{nearest}'?"
        elif ports:
            fix = f"Use one of: {listed([f'{parent.id}.{name}' for name in ports])}."
        else:
            fix = "Nothing can follow that step, so remove the edge."
        self._problems.add(step.at("needs", index), f"Step {parent.id!r} has no port {port!r:.70}.", fix)

    def _parents_first(self) -> list[Step]:
        """Depth first along `needs`. An edge back into the trail closes a cycle."""
        order: dict[str, Step] = {}
        for start in self._steps.values():
            trail = {} if start.id in order else {start.id: iter(start.needs)}
            closers: set[str] = set()
            while trail:
                step_id = next(reversed(trail))
                for parent, _ in trail[step_id]:
                    if parent in trail:
                        if step_id not in closers and parent not in closers:
                            self._refuse_cycle(parent, trail)
                        closers |= {step_id, parent}
                    elif parent not in order:
                        trail[parent] = iter(self._steps[parent].needs)
                        break
                else:
                    trail.popitem()
                    order[step_id] = self._steps[step_id]
        return list(order.values())

    def _refuse_cycle(self, first: str, trail: Mapping[str, object]) -> None:
        ids = list(trail)
        cycle = ids[ids.index(first) :]
        shown = list(islice(cycle, _CYCLE_SHOWN_MAX))
        if len(cycle) > len(shown):
            shown.append(f"({len(cycle) - len(shown):,} more)")
        cause = f"These steps form a cycle, in which each needs the next: {' -> '.join([*shown, first])}."
        self._problems.add(self._steps[first].at("needs"), cause, "Remove one of these edges.")

    def _check_joins(self) -> None:
        """Report each step that can never run, because its edges come from different ports of one step.

        Taking an edge rules out the other ports of every fork that leads to it. A step rules out the ports
        that any of its edges does or, for a merge, that all of them do. If that is every port of some fork,
        it can never run.
        """
        forks = _Forks(self.order)
        ruled_out: dict[str, int] = {}
        for step in self.order:
            by_edge = {edge: ruled_out.get(edge[0], 0) | forks.others.get(edge, 0) for edge in step.needs}
            merges = step.definition.join == "merge"
            total = next(iter(by_edge.values()), 0)
            for ports in by_edge.values():
                total = total & ports if merges else total | ports
            if "join" in step.lost or (merges and self._ancestors[step.id] == _EVERY_STEP):
                total = 0
            elif len(by_edge) > 1 and (exhausted := forks.exhausted(total)):
                fork, bits = exhausted
                rivals = [f"{parent}.{port}" for (parent, port), ports in by_edge.items() if ports & bits]
                self._problems.add(
                    step.at("needs"),
                    f"This step can never run, as its edges exclude each other: {listed(rivals)} "
                    f"follow from different ports of {fork!r}.",
                    "Add `join: merge` to run after whichever is taken, or remove an edge.",
                )
                total = 0  # its descendants have no fault of their own
            ruled_out[step.id] = total


class _Forks:
    """The steps that are left by several ports. Each has a row of bits, one a port, and a spare bit above."""

    def __init__(self, steps: list[Step]) -> None:
        routed: dict[str, dict[str, None]] = defaultdict(dict)
        for step in steps:
            for parent, port in step.needs:
                if port:
                    routed[parent][port] = None
        self.others: dict[tuple[str, str], int] = {}  # the ports that taking this one rules out
        self._rows: dict[int, tuple[str, int]] = {}  # by the place of the spare bit, the step and its width
        self._lowest = self._spares = place = 0
        for step_id, ports in routed.items():
            if (width := len(ports)) > 1:
                for index, port in enumerate(ports):
                    self.others[step_id, port] = ((1 << width) - 1 - (1 << index)) << place
                self._lowest |= 1 << place
                self._spares |= 1 << place + width
                self._rows[place + width] = (step_id, width)
                place += width + 1

    def exhausted(self, ruled_out: int) -> tuple[str, int] | None:
        """A fork with no port left, and its bits. Adding one to a full row carries into its spare bit."""
        carries = (ruled_out + self._lowest) & self._spares
        if not carries:
            return None
        spare = carries.bit_length() - 1
        step_id, width = self._rows[spare]
        return step_id, ((1 << width) - 1) << spare - width

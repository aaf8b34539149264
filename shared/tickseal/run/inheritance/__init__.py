"""What a redrive remembers, and how its steps take that up. `docs/redrive.md` has the rules.

    tree          the types of the inheritance, which is the tree of all that a lineage has done
    derive        builds that tree from the lineage's logs, with `provenance`
    matching      which entry of the tree belongs to which step, and what follows from it
    marks         what has become of each entry in this redrive
    take_up       what a run does with the tree as its steps start and end
    holds         the steps that wait as `changed`
    compensation  compensating what was inherited
    preview       the dry run

A **lineage** is a first run, its redrives and all their children. An **entry** is what one step did in one
of those runs, and a step **claims** an entry when it takes that work as its own.

A redrive asks for the tree, and gives each child run the branch under the step that calls it. The redrive is
the **arbiter**: its children tell it what they claim, and ask it before they do what another run may have
done.
"""

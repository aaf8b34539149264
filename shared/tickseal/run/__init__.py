"""The state machine of one run. It is pure: time, results and stored values all come in as arguments.

`decide` looks at a run's state and emits events, and `fold` applies each event to that state. Both hand the
work to one module for each feature, which has that feature's deciding and then its folding:

    attempts      calling a handler: leases, retries and polls
    approvals     requests and votes
    signals       core.wait, and the signals that come before it
    children      core.call, core.loop and core.start
    lists         for_each
    compensation  what a stopping run does about the work that it has finished
    resolutions   a person's answer to an unknown outcome
    limits        steps, cost and time, and a child's share of them
    lifecycle     starting, queueing, stopping and ending
    inheritance   what a redrive takes over from the runs before it

`events`, `messages` and `snapshot` declare all that is stored. `state` and `step` declare what is folded.
"""

"""Runs workflows against a store. `run` decides what happens, and this package does it.

scheduling  the tick: which runs get a turn, and when
execution   calling handlers, in processes of their own
delivery    taking a run's messages to other runs and to the gateway
lifecycle   publishing, starting, queueing and redriving runs
"""

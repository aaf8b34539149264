"""Delivers the messages in a run's outbox, and the wake-ups that its writes ask for."""

"""Calls handlers: what a step needs before it may run, and the processes that it runs in."""

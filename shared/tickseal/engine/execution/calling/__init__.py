"""The parts of one call of a handler: what goes in, what comes out, and what must stay behind."""

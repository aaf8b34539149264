"""The Model Context Protocol server, through which agents use workflows."""

"""What runs inside a handler process: it takes the calls that the worker sends, alone or many at once."""

"""Passes on what a handler's process writes, with its secrets masked.

A subprocess or a C library writes straight to a descriptor, past the masks in `sys.stderr`. So once a
process has been given a secret, its standard streams lead to a pipe that the worker reads. What is in that
pipe outlives the process, so a kill loses none of it.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.connection import Pipe

from tickseal.engine.execution.calling.masks import Masker, StreamMasker
from tickseal.engine.execution.processes import keep_from_children

_PIPE_BYTES = 2**16  # what a pipe holds, so that one read empties it


class Relay:
    """The pipe that carries one handler process's output to the worker, which masks it.

    It is made before that process. The child takes `writer`, and the worker closes its own copy.
    """

    def __init__(self) -> None:
        self.reader, self.writer = Pipe(duplex=False)
        keep_from_children(self.reader)
        os.set_blocking(self.reader.fileno(), False)
        self._stream = StreamMasker(Masker([]))

    def hide(self, secrets: Iterable[str]) -> None:
        """Mask these too. Earlier ones stay masked, as a call may leave a subprocess behind."""
        if not self._stream.masker.secrets.issuperset(secrets):
            self._stream.masker = Masker(self._stream.masker.secrets.union(secrets))

    def pass_on(self) -> bool:
        """Write out what is waiting. False once no writer is left."""
        if not self._stream.masker.secrets:
            return False
        try:
            data = os.read(self.reader.fileno(), _PIPE_BYTES)
        except BlockingIOError:
            return True
        with suppress(OSError), open(2, "wb", closefd=False) as errors:
            errors.write(self._stream.data(data))
        return bool(data)

"""Each file in `transcripts/` shows one behaviour of the core, event by event."""

from pathlib import Path
from unittest.mock import patch

import pytest

from support.transcripts import played
from tickseal.run import lists

TRANSCRIPTS = sorted(Path(__file__).with_name("transcripts").glob("*.txt"))


@pytest.mark.parametrize("path", TRANSCRIPTS, ids=lambda path: path.stem)
def test_the_core_does_as_the_transcript_says(path):
    with patch.object(lists, "STORED_AT_ONCE_MIN", 2):
        assert played(path.read_text()) == path.read_text()

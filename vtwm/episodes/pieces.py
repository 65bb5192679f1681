"""Episodes that were cut from one recording. They are alike, so splits and bounds count them as one."""

from collections.abc import Iterable

from vtwm.episodes.store import Store

PIECE_OF = "piece_of"
"""The tag that names an episode's recording."""
STILL = "still_piece"
"""The tag of a piece in which nothing changes. It may equal another recording's, and yet be no copy."""
ONE_RECORDING = (
    "pieces of one recording stay together; if each was a trial of its own, from a fresh start, "
    "import them with `cut: {independent: true}`"
)


def recordings(store: Store, names: Iterable[str]) -> list[int]:
    """A number for each episode, from 0 up, which the pieces of one recording share."""
    numbers: dict[tuple[bool, str], int] = {}
    tags = ((name, store.entries[name].tags) for name in names)
    return [
        numbers.setdefault((PIECE_OF in own, own.get(PIECE_OF, name)), len(numbers)) for name, own in tags
    ]

"""What differs between episodes, and the seeds that decide it."""

from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from vtwm.errors import InputError

STREAMS = ("train", "valid", "calibration", "test", "tuning", "evaluation", "certification", "recalibration")
"""The uses of episodes. The first four are a collection's splits."""
MAX_EPISODES = 100_000
MAX_SEED = 2**32 - 1


class Condition(Protocol):
    """One episode's scene. No controller or model sees it."""

    @property
    def seed(self) -> int: ...

    @property
    def domain(self) -> str: ...

    def tags(self) -> dict[str, Any]:
        """Flat JSON, for a store."""


class Drawn(SimpleNamespace):
    """A `Condition` with the values of `Task.draw` as attributes."""

    def tags(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}


def episode_name(condition: Condition) -> str:
    return f"{condition.domain}_{condition.seed}"


def episode_seeds(place: int, count: int, stream: str, seed: int = 0) -> range:
    """Seeds whose digits spell out `seed`, stream, the domain's `place` and index, so no two calls' clash."""
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"the seed must be from 0 to {MAX_SEED}, not {seed}")
    require_count(count)
    first = ((seed * 10 + STREAMS.index(stream)) * 100 + place) * MAX_EPISODES
    return range(first, first + count)


def require_count(episodes: int) -> None:
    if not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"the number of episodes must be from 1 to {MAX_EPISODES:,}, not {episodes}")

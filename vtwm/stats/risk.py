"""Finite-sample upper bounds on failure rates."""

from scipy.special import betainccinv

MAX_EPISODES = 10**8


def upper_bound(failures: float, episodes: int, delta: float) -> float:
    """Clopper and Pearson's bound: the true rate exceeds it with probability at most `delta`."""
    return 1.0 if failures >= episodes else float(betainccinv(failures + 1, episodes - failures, delta))


def episodes_needed(rate: float, limit: float, delta: float) -> int | None:
    """How many episodes bring the bound down to `limit` if they fail at `rate`; None if no number does."""

    def enough(episodes: int) -> bool:
        return upper_bound(rate * episodes, episodes, delta) <= limit

    if not enough(MAX_EPISODES):
        return None
    low, high = 0, MAX_EPISODES
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high

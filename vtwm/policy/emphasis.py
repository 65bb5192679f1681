"""How much imitation, the critics and the task's costs count in a round."""

from dataclasses import dataclass

from vtwm.datamodules.replay import Buffer

BEARABLE = 0.3
"""The share of its earnings that costs may take from a policy, until they count in full."""
FULL_COSTS = 30
"""The earliest round in which they must. A policy that has learned less would give up."""
ANCHOR = 0.15
RECENT = slice(-100, None)
"""Episodes"""


@dataclass
class Emphasis:
    cloning: float = 0.0
    trust: float = 1.0
    """Of the values, in the actor's loss."""
    anchor: float = 0.0
    """Of the squared distance from a teacher's command, in half ranges. Noisy values steer at random."""
    costs: float = 1.0
    thrift: float = 0.0
    """The price of each unit of strain over `usual_strain`, the demonstrations' mean."""
    usual_strain: float = 0.0


def offline() -> Emphasis:
    """No episode will correct what the critics get wrong."""
    return Emphasis(cloning=1.0, trust=0.25)


def online(buffer: Buffer, number: int, total: int, demonstrations: int) -> Emphasis:
    """For round `number` of `total`. The buffer begins with so many `demonstrations`."""
    # While costs outweigh what a clumsy policy earns, it learns to touch nothing.
    reward, cost = buffer.returns[RECENT].mean(0).tolist()
    bearable = BEARABLE * abs(reward + cost) / cost if cost > 0 else 1
    emphasis = Emphasis(costs=min(max(bearable, (number / max(0.7 * total, FULL_COSTS)) ** 3), 1))
    if demonstrations:
        handed, taught = min(number / min(0.3 * total, 10), 1), "/taught" in buffer.rows
        # A teacher's flaws stay as they are, while the best episodes get better.
        emphasis.cloning = 1 - handed if taught else max(1 - 2 * number / total, 0)
        emphasis.trust, emphasis.anchor = max(handed, 0.02), ANCHOR * (1 - 0.7 * number / total) * taught
        if usual := buffer.strain(slice(demonstrations)):
            excess = buffer.strain(RECENT) / usual - 0.9
            emphasis.thrift, emphasis.usual_strain = min(max(5 * excess, 0), 1) / usual, usual
    return emphasis

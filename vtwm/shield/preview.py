"""Shields the later actions of a chunk, on the readings that the world model expects."""

import numpy as np
import torch
from torch import Tensor

from vtwm.shield.shield import Shield
from vtwm.world.layers import consensus


@torch.inference_mode()
def preview(shield: Shield, state: Tensor, action: Tensor, proposals: Tensor, budget: Tensor) -> np.ndarray:
    """(T, A) for `proposals` (T, commands), which follow the `action` (1, A) that left one robot's `state`.

    Each reading is forecast one step ahead and fed back. A rollout of the whole chunk would be too hopeful:
    in shielded episodes, an action was only ever taken where it had turned out to be safe.
    """
    observer, guard, actions = shield.observer, shield.guard, []
    for proposal in proposals[:, None]:
        own = shield.memory(state)
        features = shield.features(own.observed, own.step[:, 0], budget)
        expected = observer.forecast(
            observer(features), features, observer.history(own.observed), action[:, None]
        )
        # Images and grids have no forecast, so their codes stay as they are.
        reading = shield.last_reading(own.observed) | {"action": action, "proposal": proposal}
        reading |= {name: consensus(expected[name])[:, 0] for name in observer.series if name != "action"}
        state, command = shield.decide_coded(state, reading, own.step[:, 0] + 1, budget)
        actions.append(action := guard.as_action(torch.where(proposal.isfinite().all(), command, guard.hold)))
    return torch.cat(actions).numpy()

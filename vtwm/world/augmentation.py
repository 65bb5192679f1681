"""Training windows, changed by the symmetries that their store declares."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from vtwm.datamodules.samples import Signals, Window
from vtwm.episodes.schema import Layout
from vtwm.world.network import BySignal


class Constants(nn.Module):
    """Tensors that follow the model to its device, and stay out of its checkpoint."""

    def __init__(self, **values: Tensor) -> None:
        super().__init__()
        for name, tensor in values.items():
            self.register_buffer(name, tensor, persistent=False)


class Augmentation(nn.Module):
    """Mirrors half of the samples, and shifts the share `shifted` of them as another object would.

    A model trained on a few objects learns where each one's sides are, and predicts a contact there
    whatever it holds. Shifts teach it to wait for the touch when the object is not one that it knows.
    """

    def __init__(self, layout: Layout, shifted: float) -> None:
        super().__init__()
        mirror, shifts = dict(layout.symmetries.mirror), layout.symmetries.shifts
        if "force" in mirror and "peak" not in mirror and layout.normals:
            swapped = [mirror["force"][channel][0] for channel in layout.normals]
            if set(swapped) == set(layout.normals):
                mirror["peak"] = [[layout.normals.index(channel), 1] for channel in swapped]
        self.shifted, self.directions = shifted, len(shifts)
        pairs = {name: torch.tensor(channels).T for name, channels in mirror.items()}
        self.mirrors = BySignal(
            {name: Constants(order=x[0], signs=x[1].float()) for name, x in pairs.items()}
        )
        offsets = {
            name: torch.tensor([shift.get(name, [0.0] * layout.width(name)) for shift in shifts]).float()
            for name in sorted({name for shift in shifts for name in shift})
        }
        self.shifts = BySignal({name: Constants(offsets=values) for name, values in offsets.items()})

    def forward(self, window: Window) -> Window:
        if not (self.mirrors or self.shifts):
            return window
        size, device = len(window.start), window.start.device
        draws = torch.rand(2, size, 1, device=device)
        mirrored = (draws[0] < 0.5) & bool(self.mirrors)
        amounts = torch.randn(size, self.directions, 1, device=device) * (draws[1, :, None] < self.shifted)

        def changed(signals: Signals) -> Signals:
            signals = Signals(signals)
            for name, mirror in self.mirrors.named():
                if (values := signals.get(name)) is not None:
                    image = values.index_select(2, mirror.order) * mirror.signs
                    signals[name] = torch.where(mirrored[:, None], image, values)
            for name, shift in self.shifts.named():
                if name in signals:
                    signals[name] = signals[name] + (amounts * shift.offsets).sum(1, keepdim=True)
            return signals

        return replace(
            window,
            history=changed(window.history) | {"mirrored": mirrored.float()},
            actions=changed(Signals(action=window.actions))["action"],
            outcome=changed(window.outcome),
        )

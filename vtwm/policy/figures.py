"""Figures of a policy's training."""

from matplotlib.figure import Figure


def rounds(scores: list[dict[str, float]], kept: int) -> Figure:
    """Imagined against executed results. A gap that opens is the policy exploiting the model."""
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    labels = {"success": "joint success", "grip_force": "grip force, N"}
    for axis, (measure, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        for source, style in (("executed", "o-"), ("imagined", "s:")):
            axis.plot([score[f"{source}/{measure}"] for score in scores], style, label=source)
        axis.axvline(kept, color="grey", lw=6, alpha=0.25, label="kept")
        axis.set(xlabel="round (0 is the start)", ylabel=label, xticks=range(len(scores)))
    figure.axes[0].legend(fontsize=8)
    return figure

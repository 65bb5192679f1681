"""Figures of a policy's training."""

from matplotlib.figure import Figure

STYLES = {"exploring": "-", "valid": "o", "executed": "-", "imagined": ":"}


def learning_curves(history: list[dict[str, float]], kept: int) -> Figure:
    """Against episodes and time. A gap that opens between the returns is the policy exploiting its model."""
    measure = "success" if any("valid/success" in each for each in history) else "return"
    curves = {source: f"{source}/{measure}" for source in ("exploring", "valid")}
    returns = {source: f"return/{source}" for source in ("executed", "imagined")}
    panels = [
        ("episodes", measure, curves),
        ("seconds", measure, curves),
        ("episodes", "discounted return", returns),
    ]
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    for axis, (along, label, names) in zip(figure.subplots(1, 3), panels, strict=True):
        for source, name in names.items():
            rounds = [each for each in history if name in each]
            axis.plot(
                [each[along] for each in rounds],
                [each[name] for each in rounds],
                STYLES[source],
                label=source,
            )
        if kept:
            axis.axvline(history[kept - 1][along], color="grey", lw=6, alpha=0.25, label="kept")
        axis.set(xlabel=along, ylabel=label)
        axis.legend(fontsize=8)
    return figure

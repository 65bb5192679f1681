"""What a learner's run reports."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from vtwm.control.experience import Experience
from vtwm.policy import judging
from vtwm.results import Cell, Results, Table

History = Sequence[Mapping[str, float]]
STYLES = {"exploring": "-", "valid": "o", "executed": "-", "imagined": ":"}


def executed(title: str, episodes: Mapping[str, Sequence[Experience]]) -> Results:
    """Controllers on the same episodes. The first is the one that the run hands over."""
    means = {name: judging.means(own) for name, own in episodes.items()}
    columns = list(dict.fromkeys(name for each in means.values() for name in each))
    rows: list[list[Cell]] = [[name, *map(each.get, columns)] for name, each in means.items()]
    first = next(iter(means))
    metrics = {
        f"executed/{name}": x for name, x in (means[first] | {"episodes": len(episodes[first])}).items()
    }
    return Results(metrics, {"executed": Table(title, ["", *columns], rows)})


def offline(distance: float) -> Results:
    """Without executing it, all that can be said of a policy is how near the recordings it stays."""
    rows: list[list[Cell]] = [["distance from the recorded commands ÷ their spread", distance]]
    note = "Nothing was executed, so this says nothing of success. Try it under a force limit of your own."
    table = Table("On the validation episodes", ["metric", "value"], rows)
    return Results({"valid/distance": distance}, {"recorded": table}, notes=[note])


def add_rounds(results: Results, history: History, kept: int, judged: int, start: str | None) -> None:
    """`kept` is the round whose policy is handed over, or 0 for the `start`."""
    learned = int(history[-1]["episodes"])
    results.metrics |= {"rounds/kept": kept, "rounds/collected": learned, "rounds/judged": judged}
    verdict = (
        f"Kept the policy of round {kept}." if kept else f"It gained nothing over {start}, so that stays."
    )
    counts = (
        f"It learned from {learned} episodes and chose by {judged} others; the test episodes are neither."
    )
    results.notes.append(f"{verdict} {counts}")
    results.figures["rounds"] = learning_curves(history, kept)


def rounds_table(history: History) -> Table:
    names = list(dict.fromkeys(name for each in history for name in each))
    return Table("Rounds", names, [list(map(each.get, names)) for each in history])


def learning_curves(history: History, kept: int) -> Figure:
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
            axis.plot([x[along] for x in rounds], [x[name] for x in rounds], STYLES[source], label=source)
        if kept:
            axis.axvline(history[kept - 1][along], color="grey", lw=6, alpha=0.25, label="kept")
        axis.set(xlabel=along, ylabel=label)
        axis.legend(fontsize=8)
    return figure

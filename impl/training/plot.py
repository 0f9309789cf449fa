"""The curves of a run, as a picture."""

import io
from pathlib import Path

from backcheck.common.files import write_atomically


def plot_curves(history: list[dict[str, float]], path: Path) -> None:
    """One panel for the losses and one for each other figure, against the step."""
    from matplotlib.figure import Figure

    panels: dict[str, list[str]] = {}
    for name in history[0]:
        if name != "step":
            panels.setdefault(name.rpartition("_")[2], []).append(name)

    figure = Figure(figsize=(5.5 * len(panels), 4), layout="constrained")
    steps = [row["step"] for row in history]
    for place, (quantity, names) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), place, xlabel="step", ylabel=quantity)
        for name in names:
            label = name.replace("_", " ")
            color = "C0" if name == "loss" else "C1"
            axes.plot(steps, [row[name] for row in history], ".-", label=label, color=color)
        axes.grid(alpha=0.3)
        axes.legend()

    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    write_atomically(path, picture.getvalue())

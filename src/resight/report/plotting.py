"""The look that every plot shares."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, GREY, RED = "#1f63b5", "#8a8f98", "#c7362b"


def new_axes(x: str, y: str, size: tuple[float, float] = (4.8, 3.1)) -> Axes:
    axes = Figure(figsize=size, layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def png(axes: Axes) -> bytes:
    if entries := len(axes.get_legend_handles_labels()[0]):
        axes.legend(frameon=False, fontsize=9 if entries < 5 else 6, ncols=1 + entries // 7)
    figure, file = axes.get_figure(root=True), io.BytesIO()
    assert figure
    figure.savefig(file, format="png", dpi=160)
    return file.getvalue()

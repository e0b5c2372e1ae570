"""The colours and small parts that the plots share."""

from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

INK, ACCENT, EXPERT, MUTED = "#1f2933", "#7c5cd6", "#12805c", "#8a94a0"


def option_color(option: int) -> str:
    """The colour that an option has in every plot. They repeat after twenty."""
    return to_hex(colormaps["tab20"](2 * (option % 10) + option // 10 % 2))


def add_option_legend(axes: Axes, options: Sequence[int]) -> None:
    """Names the options' colours, below axes that show no labels of their own."""
    handles = [Line2D([], [], color=option_color(option), label=f"option {option}") for option in options]
    axes.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False)


def add_legend_above(axes: Axes) -> None:
    """Names the labelled lines in one row, where it hides none of them."""
    if axes.get_legend_handles_labels()[0]:
        spacing: dict[str, Any] = {"borderpad": 0, "columnspacing": 1, "handlelength": 1.4, "handletextpad": 0.5}
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, **spacing)


def add_color_bar(axes: Axes, image: Any) -> None:
    """A thin colour scale below a map."""
    place = axes.inset_axes((0.1, -0.08, 0.8, 0.04))
    axes.figure.colorbar(image, cax=place, orientation="horizontal", ticks=MaxNLocator(4))

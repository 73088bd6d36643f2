"""The reports' charts, as SVG in data URIs."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fewsight.core.html import file_uri

BLUE, GREY = "#2b62b8", "#5b6675"


def new_axes(x: str, y: str) -> Axes:
    axes = Figure((4.8, 3.4), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def svg_uri(axes: Axes) -> str:
    buffer = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(buffer, format="svg", metadata={"Date": None})
    return file_uri(buffer.getvalue(), "image/svg+xml")

"""Draw one of the dashboard's charts with matplotlib, as a vector figure for a paper."""

import io
import threading
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from reangle.errors import ReangleError

MEDIA_TYPES = {"pdf": "application/pdf", "svg": "image/svg+xml"}
_FIGURE_SIZE_INCHES = 5.5, 3.2
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "pdf.fonttype": 42,  # TrueType: publishers reject Type 3 fonts
    "svg.fonttype": "none",
    "text.parse_math": True,  # for the ticks of a log axis; `_escape_mathtext` exempts the labels
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
}
_style_lock = threading.Lock()  # matplotlib's style is global


def render_figure(chart: Mapping[str, Any], file_format: str) -> bytes:
    """Return `chart`, which templates/charts.js defines, as a `file_format` file."""
    if file_format not in MEDIA_TYPES:
        raise ReangleError(f"format={file_format}: expected one of {', '.join(MEDIA_TYPES)}")
    buffer = io.BytesIO()
    with _style_lock, matplotlib.rc_context(_STYLE):
        try:
            _draw_chart(chart).savefig(buffer, format=file_format)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ReangleError(f"chart: expected labels and series ({error!r})") from None
    return buffer.getvalue()


def _draw_chart(chart: Mapping[str, Any]) -> Figure:
    figure = Figure(_FIGURE_SIZE_INCHES, layout="constrained")
    x_label, y_label = _escape_mathtext(chart["xLabel"]), _escape_mathtext(chart["yLabel"])
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.set_yscale("log" if chart.get("isLog") else "linear")
    axes.grid(axis="y", color="0.9")
    handles: list[Any] = []
    for index, series in enumerate(chart["series"]):
        x, y, colour = series["x"], np.array(series["y"], float), series["colour"]
        if categories := chart.get("categories"):
            width = 0.8 / len(chart["series"])
            positions = [categories.index(name) - 0.4 + (index + 0.5) * width for name in x]
            handles.append(axes.bar(positions, y, width, color=colour))
            tick_labels = list(map(_escape_mathtext, categories))
            axes.set_xticks(range(len(categories)), tick_labels, rotation=40, ha="right")
        else:
            marker = "o" if chart.get("hasMarkers") or len(x) == 1 else ""
            handles += axes.plot(x, y, color=colour, marker=marker, markersize=3, linewidth=1.2)
        if "low" in series:
            low, high = (np.array(series[key], float) for key in ("low", "high"))
            axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    if not chart.get("isLegendHidden"):
        labels = [_escape_mathtext(series["label"]) for series in chart["series"]]
        figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False)
    if warnings := chart.get("warnings"):
        figure.supxlabel(_escape_mathtext(" ".join(warnings)), fontsize=6, wrap=True)
    return figure


def _escape_mathtext(text: str) -> str:
    return text.replace("$", r"\$")

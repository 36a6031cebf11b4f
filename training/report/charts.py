"""Drawing the report's charts with Matplotlib. They show summaries, and never a single patient."""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from itertools import cycle
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.ticker import FuncFormatter, MaxNLocator

from heartline.processing.columns import BESIDE, COMPARATOR

BLUE, ORANGE, GREEN, PURPLE, GREY = "#1f5fa8", "#c8610f", "#2a8a6b", "#8a4fa8", "#7b8591"
Looks = dict[str, dict[str, Any]]  # how each line of a chart is drawn
CONTENDERS: Looks = {
    "model": {"label": "Model", "color": BLUE, "linewidth": 2, "zorder": 3},
    "baseline": {"color": ORANGE, "linestyle": "--"},
    "logistic": {"label": "Linear model alone", "color": GREEN, "linestyle": "-."},
    "xgboost": {"label": "XGBoost alone", "color": PURPLE, "linestyle": (0, (1, 1))},
}
COMPARATOR_COLOURS = ("#1c1c1c", "#c2185b", "#8d6e00", "#00a0c6")
COMPARATOR_DASHES = ("-", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)))
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.9, "linestyle": ":"}
STYLE = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "lines.linewidth": 1.2,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.labelspacing": 0.3,
    "text.parse_math": False,  # a column's name is not a formula
    "svg.fonttype": "none",
    "svg.hashsalt": "heartline",  # the same figures give the same bytes
}
HEATMAP_COLUMNS = 24
ROUND_RISKS = (0.0001, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1)
_SQUARE_ROOT = (lambda risk: np.sign(risk) * np.sqrt(np.abs(risk)), lambda root: root * np.abs(root))


@contextmanager
def styled() -> Iterator[None]:
    """Draw in the report's style, whatever the user's own settings for Matplotlib are."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        yield


def _chart(width: float, height: float) -> Callable[[Callable[..., None]], Callable[..., Figure]]:
    """Turn a function that draws on axes into one that returns the figure."""

    def decorate(draw: Callable[..., None]) -> Callable[..., Figure]:
        @wraps(draw)
        def drawn(*arguments: Any) -> Figure:
            with styled():
                figure = Figure(figsize=(width, height))
                draw(figure.subplots(), *arguments)
                TightLayoutEngine().execute(figure)  # as the figure's own layout, it would draw everything twice
            return figure

        return drawn

    return decorate


def inline(figure: Figure) -> str:
    """The figure as an SVG in a data URL, so that the page needs no other file."""
    svg = io.BytesIO()
    with styled():
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _short(text: str, length: int = 24) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= length else text[: length - 1] + "…"


def looks_of(baseline: str, comparators: list[dict[str, Any]]) -> Looks:
    """The look of each predictor, the same in every chart. `comparators` are those of evaluation.json."""
    looks = CONTENDERS | {"baseline": CONTENDERS["baseline"] | {"label": baseline.capitalize()}}
    for each, colour, dashes in zip(comparators, cycle(COMPARATOR_COLOURS), cycle(COMPARATOR_DASHES)):
        column = COMPARATOR + each["name"]
        name = _short(each["name"].lstrip("_"), 16)  # Matplotlib hides a label that starts with an underscore
        where = ", where known" if each.get("rows_without") else ""
        looks[column] = {"label": name + where, "color": colour, "linestyle": dashes}
        looks[BESIDE + column] = {"label": "Model on those rows", "color": colour, "linewidth": 3, "alpha": 0.3}
    return looks


def _draw_contenders(axes: Axes, x: list[float], curve: dict[str, list[float]], looks: Looks) -> None:
    for name, look in looks.items():
        # A rival that is the model itself would only hide it.
        if name == "model" or (name in curve and curve[name] != curve["model"]):
            axes.plot(x, curve[name], **look)


def _round_ticks() -> MaxNLocator:
    return MaxNLocator(6, steps=[1, 2, 5, 10])


def _in_percent(*scales: Axis) -> None:
    for axis in scales:
        axis.set_major_locator(_round_ticks())
        axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))


@_chart(4.2, 3.3)
def roc(axes: Axes, curve: dict[str, list[float]], looks: Looks) -> None:
    axes.plot([0, 1], [0, 1], label="Chance", **GUIDE)
    from_origin = {name: [0, *line] for name, line in curve.items()}
    _draw_contenders(axes, from_origin["false_positive_rate"], from_origin, looks)
    axes.set(xlabel="False positive rate", ylabel="Sensitivity", xlim=(0, 1), ylim=(0, 1.02))
    _in_percent(axes.xaxis, axes.yaxis)
    axes.legend(loc="lower right")


@_chart(4.2, 3.3)
def precision_recall(axes: Axes, curve: dict[str, list[float]], prevalence: float, looks: Looks) -> None:
    axes.axhline(prevalence, label="Chance", **GUIDE)
    _draw_contenders(axes, curve["recall"], curve, looks)
    # Precision is erratic below a sensitivity of 10%, so the axis is scaled to the rest of the curve.
    top = min(1.02, 1.6 * max(max(curve[name][9:]) for name in looks if name in curve))
    axes.set(xlabel="Sensitivity (recall)", ylabel="Precision", xlim=(0, 1), ylim=(0, top))
    _in_percent(axes.xaxis, axes.yaxis)
    axes.legend(loc="best")


@_chart(4.2, 3.3)
def calibration(
    axes: Axes, bins: list[dict[str, Any]], curve: dict[str, list[float]] | None, others: dict[str, Any], looks: Looks
) -> None:
    predicted, observed = [each["predicted"] for each in bins], [each["observed"]["value"] for each in bins]
    low, high = np.transpose([each["observed"]["interval"] or [each["observed"]["value"]] * 2 for each in bins])
    top = 1.08 * max(*predicted, *high)
    if curve:
        top = max(top, 1.08 * max(curve["predicted"] + curve["observed"]))
        axes.fill_between(curve["predicted"], curve["low"], curve["high"], color=BLUE, alpha=0.12, linewidth=0)
        axes.plot(curve["predicted"], curve["observed"], color=BLUE, linewidth=2, label="Smoothed")
    for name, other in others.items():
        top = max(top, *other["predicted"])
        axes.plot(other["predicted"], other["observed"], **looks[name])
    axes.plot([0, top], [0, top], label="Perfect", **GUIDE)
    axes.vlines(predicted, low, high, color=BLUE, alpha=0.5)
    axes.plot(predicted, observed, "o", color=BLUE, markersize=4, label="Groups of equal size", clip_on=False)
    axes.set(xlabel="Predicted risk (square-root scale)", ylabel="Observed rate")
    _on_root_scale(axes, "x", top)
    _on_root_scale(axes, "y", top)
    axes.legend(loc="best")


def _on_root_scale(axes: Axes, side: str, top: float) -> None:
    """Most risks of a rare outcome are small, and on a plain axis their groups would lie in one corner."""
    getattr(axes, f"set_{side}scale")("function", functions=_SQUARE_ROOT)
    _in_percent(getattr(axes, f"{side}axis"))
    ticks = [0.0]
    for risk in ROUND_RISKS:
        if risk <= top and np.sqrt(risk) - np.sqrt(ticks[-1]) > 0.12 * np.sqrt(top):
            ticks.append(risk)
    axes.set(**{f"{side}lim": (0, top), f"{side}ticks": ticks})


@_chart(4.2, 3.3)
def instability(axes: Axes, groups: list[dict[str, float]], threshold: float) -> None:
    risk, low, high = ([each[name] for each in groups] for name in ("risk", "risk_low", "risk_high"))
    axes.fill_between(risk, low, high, color=BLUE, alpha=0.15, linewidth=0, label="95% range")
    axes.vlines(risk, low, high, color=BLUE, alpha=0.3)
    axes.plot(risk, risk, "o-", color=BLUE, markersize=3, label="Risk")
    axes.axhline(threshold, color=ORANGE, linestyle="--", label="Threshold")
    axes.set(xlabel="Predicted risk (square-root scale)", ylabel="What the risk could be")
    _on_root_scale(axes, "x", min(1, 1.08 * max(risk)))
    _on_root_scale(axes, "y", min(1, 1.08 * max(*high, threshold)))
    axes.legend(loc="best")


@_chart(4.2, 3.3)
def flag_instability(axes: Axes, groups: list[dict[str, float]], threshold: float) -> None:
    risk, changes = ([each[name] for each in groups] for name in ("risk", "flag_changes"))
    axes.plot(risk, changes, "o-", color=BLUE, markersize=3, clip_on=False)
    axes.axvline(threshold, color=ORANGE, linestyle="--", label="Threshold")
    axes.set(xlabel="Predicted risk (square-root scale)", ylabel="Refits that change the flag", ylim=(0, 0.55))
    _on_root_scale(axes, "x", min(1, 1.08 * max(*risk, threshold)))
    _in_percent(axes.yaxis)
    axes.legend(loc="upper left")


@_chart(4.2, 3.3)
def decision(axes: Axes, curve: dict[str, list[float]], looks: Looks) -> None:
    per_thousand = {name: [1000 * value for value in line] for name, line in curve.items()}
    axes.plot(curve["threshold"], per_thousand["everyone"], color=GREY, label="Flag everyone")
    axes.axhline(0, label="Flag nobody", **GUIDE)
    _draw_contenders(axes, curve["threshold"], per_thousand, looks)
    top = 1.1 * per_thousand["everyone"][0]
    axes.set(xlabel="Risk at which you would act", ylabel="Net benefit per 1,000 patients", ylim=(-top / 4, top))
    axes.set_xlim(0, curve["threshold"][-1])
    _in_percent(axes.xaxis)
    axes.legend(loc="best")


@_chart(6.0, 3.0)
def cumulative_incidence(axes: Axes, curves: dict[str, dict[str, list[float]]]) -> None:
    in_years = max((curve["days"][-1] for curve in curves.values()), default=0) > 500
    for cause, curve in curves.items():
        label, colour = {"outcome": ("The outcome", BLUE), "death": ("Death before it", GREY)}[cause]
        times = np.array(curve["days"]) / (365.25 if in_years else 1)
        axes.plot(times, curve["share"], color=colour, linewidth=2, label=label)
        axes.legend(loc="upper left")
    axes.set(xlabel=f"{'Years' if in_years else 'Days'} since the first index date", ylabel="Patients so far")
    axes.set(xlim=(0, None), ylim=(0, None))
    _in_percent(axes.yaxis)


def largest_effects(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The first 15 of some importances, less those under a hundredth of the first, whose bars could not be seen."""
    return [entry for entry in entries[:15] if entry["value"] > entries[0]["value"] / 100]


@_chart(7.0, 4.0)
def importance(axes: Axes, entries: list[dict[str, Any]]) -> None:
    used = largest_effects(entries)[::-1]
    axes.barh(range(len(used)), [entry["value"] for entry in used], color=BLUE)
    axes.set_yticks(range(len(used)), [_short(entry.get("title", entry["column"]), 50) for entry in used])
    axes.set(xlabel="Mean absolute SHAP value")


def dependence(entries: list[dict[str, Any]]) -> Figure:
    """A panel for each input, three to a line."""
    entries = [entry for entry in entries if len(entry["points"]) > 1]
    height = max([0.01, *(abs(point["shap"]) for entry in entries for point in entry["points"])])
    lines = max(1, math.ceil(len(entries) / 3))
    with styled():
        figure = Figure(figsize=(9.0, 2.4 * lines))
        for place, entry in enumerate(entries, 1):
            axes = figure.add_subplot(lines, 3, place)
            title = _short(entry.get("title", entry["column"]), 70)
            axes.set_title(textwrap.fill(title, 36), fontsize=9, weight="bold")
            _draw_dependence(axes, entry["points"], height)
        TightLayoutEngine().execute(figure)
    return figure


def _draw_dependence(axes: Axes, points: list[dict[str, Any]], height: float) -> None:
    """`height` is shared by all inputs, so that a slight effect looks slight."""
    axes.axhline(0, **GUIDE)
    values = [point["value"] for point in points if point["value"] is not None]
    shap = [point["shap"] for point in points if point["value"] is not None]
    if len(values) <= 2 or isinstance(values[0], str):
        names = [_short(value if isinstance(value, str) else f"{value:g}", 10) for value in values]
        axes.bar(range(len(values)), shap, width=0.5, color=BLUE)
        axes.set_xticks(range(len(values)), names, rotation=90 if len(values) > 4 else 0)
    else:
        axes.plot(values, shap, "o-", color=BLUE, markersize=3)
        axes.xaxis.set_major_locator(_round_ticks())
    for point in points:
        if point["value"] is None:
            axes.axhline(point["shap"], color=ORANGE, linestyle="--", label="when missing")
            axes.legend(loc="best")
    axes.set(ylim=(-1.1 * height, 1.1 * height), ylabel="SHAP value")


@_chart(7.0, 6.4)
def heatmap(axes: Axes, matrix: dict[str, Any]) -> None:
    """The label, which comes last, and the columns most related to it."""
    values = np.array(matrix["values"], float)
    kept = np.sort(np.argsort(-np.nan_to_num(np.abs(values[-1])), kind="stable")[:HEATMAP_COLUMNS])
    values, names = values[np.ix_(kept, kept)], [_short(matrix["columns"][place]) for place in kept]
    mesh = axes.pcolormesh(values, cmap="RdBu_r", vmin=-1, vmax=1, edgecolors="white", linewidth=0.5)
    axes.figure.colorbar(mesh, shrink=0.6, ticks=[-1, -0.5, 0, 0.5, 1]).outline.set_visible(False)
    places = np.arange(len(names)) + 0.5
    axes.set_xticks(places, names, rotation=90, fontsize=11)
    axes.set_yticks(places, names, fontsize=11)
    axes.set(ylim=(len(names), 0), aspect="equal")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)

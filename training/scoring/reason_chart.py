"""One patient's reasons as a chart, in the report's style."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from heartline.training.report.charts import BLUE, GREY, ORANGE, styled

_ROUND_RATIOS = np.array([1, 1.1, 1.25, 1.5, 2, 3, 5, 10, 30, 100])


def reason_chart(reasons: pd.DataFrame, risk: str, most: int, scale: str) -> Figure:
    """A bar for each of the first `most` rows of `Explainer.every_reason`. `risk` is in words."""
    bars, others = reasons.head(most), reasons.iloc[most:]
    labels = [textwrap.fill(textwrap.shorten(each, 110), 56) for each in bars["reason"]]
    ratios = bars["ratio"].tolist()
    colors = [ORANGE if ratio > 1 else BLUE for ratio in ratios]
    if len(others):
        labels.append(f"{len(others):,} others together")
        ratios.append(np.exp(np.log(others["ratio"]).sum()))
        colors.append(GREY)
    reach = max([1.25, *ratios, *(1 / ratio for ratio in ratios)])
    ticks = _ROUND_RATIOS[reach >= _ROUND_RATIOS][-3:]
    with styled():
        figure = Figure(figsize=(8, 1.3 + 0.36 * len(labels)), layout="constrained")
        axes = figure.subplots()
        for place, (ratio, color) in enumerate(zip(ratios, colors, strict=True)):
            bar = axes.barh(place, ratio - 1, left=1, color=color)
            axes.bar_label(bar, [f"{ratio:.2f}"], padding=3)
        axes.axvline(1, color=GREY, linewidth=0.9)
        axes.set(xscale="log", xlim=(reach**-1.3, reach**1.3), xticks=sorted({1, *ticks, *(1 / ticks)}))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:.3g}" if ratio > 1 else f"{ratio:.2g}"))
        axes.set_yticks(range(len(labels)), labels)
        axes.invert_yaxis()
        axes.set(xlabel=f"Times the average patient's {scale}", title=f"A risk of {risk}")
    return figure

"""The plots of an audit's page."""

from collections.abc import Sequence

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MultipleLocator, PercentFormatter

from shinpan.audit_result import Calibration, GapPoint
from shinpan.reports.interface_words import Words
from shinpan.reports.plots.svg import COLOUR, plot

_RECOMMENDED_CONSISTENCY = 0.8
_SIZE = (380, 290, (12, 14, 46, 62))
_DASHED = {"color": COLOUR["muted"], "linewidth": 1, "linestyle": (0, (4, 4))}


def gap_plot(gaps: Sequence[GapPoint], say: Words) -> Markup:
    """Larger dots rest on more pairs."""
    most = max(each.pairs for each in gaps) or 1

    def draw(axes: Axes) -> None:
        widest = max(0.5, *(each.quality_gap for each in gaps))
        axes.set(xlim=(-0.02, widest + 0.02), ylim=(0, 1.03))
        axes.set(xlabel=say("column.quality_gap"), ylabel=say("column.consistency"))
        axes.grid(axis="y")
        axes.axhline(_RECOMMENDED_CONSISTENCY).set(**_DASHED)
        across, up = [each.quality_gap for each in gaps], [each.consistency for each in gaps]
        sizes = [16 + 64 * each.pairs / most for each in gaps]
        axes.scatter(across, up, sizes, color=COLOUR["accent"], alpha=0.6, linewidths=0)

    return plot(draw, say("audit.gaps"), *_SIZE)


def calibration_plot(calibration: Calibration, say: Words) -> Markup:
    def draw(axes: Axes) -> None:
        axes.set(xlim=(0, 1.02), ylim=(0, 1.03))
        axes.set(xlabel=say("audit.confidence"), ylabel=say("column.with_people"))
        axes.grid(axis="y")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set(major_locator=MultipleLocator(0.25), major_formatter=PercentFormatter(1))
        axes.plot([0, 1], [0, 1])[0].set(**_DASHED)
        for each in calibration.bins:
            axes.plot([each.confidence] * 2, each.interval, color=COLOUR["accent"], linewidth=3, alpha=0.35)
        stated = [each.confidence for each in calibration.bins]
        axes.plot(stated, [each.accuracy for each in calibration.bins], "o-", color=COLOUR["accent"])

    return plot(draw, say("audit.calibration"), *_SIZE)

"""Matplotlib figures as inline SVG whose text stays text and whose colours follow the page's theme."""

import io
import warnings
from collections.abc import Callable
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import matplotlib
import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shinpan.calls import digest
from shinpan.reports.display import one_line

WIDE, NARROW = 1000, 320  # in CSS pixels. A page holds both drawings, and shows the one that fits

_BASICS = ["ink", "muted", "line", "card", "accent"]
_TONES = ["good", "bad", "doubt", "plain", "bad-soft", "good-soft"]
SERIES = [f"series-{place}" for place in range(1, 7)]
# Matplotlib wants real colours, so each CSS variable is drawn as a stand-in that is then replaced.
COLOUR = {name: f"#0000{place:02x}" for place, name in enumerate([*_BASICS, *_TONES, *SERIES], start=1)}
_CSS = {stand_in: f"var(--{name})" for name, stand_in in COLOUR.items()}

_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 14,
    "text.color": COLOUR["ink"],
    "figure.facecolor": "none",
    "axes.facecolor": "none",
    "axes.edgecolor": COLOUR["line"],
    "axes.labelcolor": COLOUR["muted"],
    "axes.labelsize": 12,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    "grid.color": COLOUR["line"],
    "xtick.color": COLOUR["line"],
    "xtick.labelcolor": COLOUR["muted"],
    "xtick.labelsize": 12,
    "ytick.left": False,
    "ytick.labelcolor": COLOUR["muted"],
    "ytick.labelsize": 12,
}

Margins = tuple[float, float, float, float]  # top, right, bottom and left, in pixels


def plot(draw: Callable[[Axes], None], label: str, width: int, height: float, margins: Margins) -> Markup:
    """What `draw` puts on one pair of axes. `label` is read out in place of the picture."""
    top, right, bottom, left = margins
    box = (left / width, bottom / height, 1 - (left + right) / width, 1 - (top + bottom) / height)
    written = io.StringIO()
    own_ids = {"svg.hashsalt": digest(label, width)}
    with matplotlib.style.context(["default", _STYLE, own_ids]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        figure = Figure(figsize=(width / 72, height / 72))
        draw(figure.add_axes(box))
        figure.savefig(written, format="svg")
    drawing = ElementTree.fromstring(written.getvalue()).findall("{*}g")
    svg = Element("svg", {"class": "plot", "viewBox": f"0 0 {width} {height}", "role": "img"})
    svg.set("aria-label", one_line(label))
    svg.extend(drawing)
    for element in svg.iter():
        _for_the_page(element)
    return Markup(ElementTree.tostring(svg, encoding="unicode"))


def at_both_widths(drawn: Callable[[int], Markup]) -> Markup:
    return Markup('<div class="wide">{}</div><div class="narrow">{}</div>').format(drawn(WIDE), drawn(NARROW))


def _for_the_page(element: Element) -> None:
    """The page's policy forbids style attributes, so they become presentation attributes."""
    element.tag = element.tag.rpartition("}")[2]
    attributes = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
    for declaration in attributes.pop("style", "").split(";"):
        name, _, value = (part.strip() for part in declaration.partition(":"))
        if name and name != "font-family":
            attributes[name] = _CSS.get(value, value)
    attributes.pop("clip-path", None)
    if element.tag == "g":
        attributes.pop("id", None)
    element.attrib = attributes

"""Drawing a report as HTML: a page that holds its own styles, scripts and plots, or a notebook's cell."""

import base64
import hashlib
import io
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import cache, lru_cache
from importlib.resources import files
from itertools import chain
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import jinja2
import msgspec
from markupsafe import Markup

from shinpan.calls import digest
from shinpan.reports.blocks import COLOUR, Badge, Bar, Block, Link, Numeral, Plot, Report, Widget, blocks_for
from shinpan.reports.words import Words, one_line
from shinpan.text import printable

Screens = Mapping[str, str]  # the addresses in the app's bar, by their keys under [app]

CURRENT_SCREEN = ContextVar("screen", default="")  # the key of the one that the server is answering for
FLUSH = Markup("<!--flush-->")  # what follows it in a page takes time, so a server sends what it has

_DRAWING = threading.Lock()  # Matplotlib's settings are global, and a server draws in several threads
_MAX_ROWS = 200  # of a table
_CSS_COLOURS = {stand_in: f"var(--{name})" for name, stand_in in COLOUR.items()}
_PLOT_STYLE = {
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


def to_page(report: Report, screens: Screens | None = None, coming: Iterable[Block] = ()) -> Iterator[str]:
    """Yield the report's page in parts, since it can be large. `coming` is read only after its own blocks."""
    blocks = list(blocks_for("page", report.blocks))
    widgets = [block for block in blocks if isinstance(block, Widget)]
    scripts = [script for each in widgets if not each.runs_at_once for script in each.scripts]
    early = [script for each in widgets if each.runs_at_once for script in each.scripts]
    styles = ["report.css", *(name for each in widgets for name in each.styles)]
    content = {"report": report, "blocks": chain(blocks, blocks_for("page", coming))}
    return _page("report.html", report.say, scripts, early, styles, screens, content)


def to_notebook(report: Report) -> str:
    """Return HTML with no stylesheet, which takes the notebook's own theme and changes nothing around it."""
    blocks = blocks_for("notebook", report.blocks, flat=True)
    return _templates().get_template("notebook.html").render(blocks=blocks)


def page_parts(
    template: str,
    say: Words,
    scripts: Sequence[str] = (),
    styles: Sequence[str] = ("report.css",),
    screens: Screens | None = None,
    **content: object,
) -> Iterator[str]:
    """Yield a page whose policy lets it load nothing. One of the app's `screens` may talk to its server."""
    return _page(template, say, scripts, (), styles, screens, content)


def _page(
    template: str,
    say: Words,
    scripts: Sequence[str],
    early: Sequence[str],
    styles: Sequence[str],
    screens: Screens | None,
    content: Mapping[str, object],
) -> Iterator[str]:
    style = "".join(_asset(name) for name in ("base.css", *styles))
    own = "'none'" if screens is None else "'self'"
    script = "\n".join(_asset(name) for name in ("theme.js", *scripts))
    early_script = "\n".join(['"use strict";', *map(_asset, early)]) if early else ""
    hashes = " ".join(_policy_hash(each) for each in (script, early_script) if each)
    policy = (
        f"default-src 'none'; style-src {_policy_hash(style)}; script-src {hashes}; "
        f"base-uri 'none'; form-action {own}; connect-src {own}; img-src {own}"
    )
    page = _templates().get_template(template)
    content = {
        **content,
        "screens": screens or {},
        "screen": CURRENT_SCREEN.get(),
        "early_script": Markup(early_script),
    }
    return page.generate(say=say, style=Markup(style), script=Markup(script), policy=policy, **content)


def warm_up() -> None:
    """Import and compile what a page needs, so that a server's first one does not wait for that."""
    for name in ("report.html", "cases.html", "page.html"):
        _templates().get_template(name)
    _svg(Plot("", lambda axes: axes.grid(), 100, 100, (0, 0, 0, 0)))


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shinpan.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(script_data=_script_data, with_code=_with_code, svg=_svg, one_line=one_line)
    environment.globals.update(
        MAX_ROWS=_MAX_ROWS, FLUSH=FLUSH, Badge=Badge, Bar=Bar, Link=Link, Numeral=Numeral
    )
    return environment


def _asset(name: str) -> str:
    return files("shinpan.reports").joinpath("assets", name).read_text(encoding="utf-8")


def _policy_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _script_data(value: object) -> Markup:
    """Return JSON that cannot end the script element that holds it."""
    return Markup(msgspec.json.encode(value).replace(b"<", rb"\u003c").decode())


def _with_code(sentence: str) -> Markup:
    """Escape a sentence, and set as code the commands and keys that it has in backticks."""
    parts = one_line(sentence).split("`")
    if len(parts) % 2 == 0:
        return Markup.escape("`".join(parts))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if at % 2 else part for at, part in enumerate(parts)
    )


def _printable(value: object) -> object:
    return (
        printable(value.replace("\r\n", "\n"))
        if isinstance(value, str) and not isinstance(value, Markup)
        else value
    )


def _svg(plot: Plot) -> Markup:
    with _DRAWING:
        return _drawn(plot)


@lru_cache(maxsize=64)  # a server shows the same run again and again
def _drawn(plot: Plot) -> Markup:
    """Draw a plot as inline SVG, whose text stays text and whose colours follow the page's theme."""
    import matplotlib.style
    from matplotlib.figure import Figure

    width, height, (top, right, bottom, left) = plot.width, plot.height, plot.margins
    box = (left / width, bottom / height, 1 - (left + right) / width, 1 - (top + bottom) / height)
    written = io.StringIO()
    own_ids = {"svg.hashsalt": digest(plot.label, width)}
    with matplotlib.style.context(["default", _PLOT_STYLE, own_ids]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        figure = Figure(figsize=(width / 72, height / 72))
        plot.draw(figure.add_axes(box))
        figure.savefig(written, format="svg")
    drawing = ElementTree.fromstring(written.getvalue()).findall("{*}g")
    svg = Element("svg", {"class": "plot", "viewBox": f"0 0 {width} {height}", "role": "img"})
    svg.set("aria-label", one_line(plot.label))
    svg.extend(drawing)
    for element in svg.iter():
        _inline(element)
    return Markup(ElementTree.tostring(svg, encoding="unicode"))


def _inline(element: Element) -> None:
    """Turn an element's style into presentation attributes, since the page's policy forbids the former."""
    element.tag = element.tag.rpartition("}")[2]
    attributes = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
    for declaration in attributes.pop("style", "").split(";"):
        name, _, value = (part.strip() for part in declaration.partition(":"))
        if name and name != "font-family":
            attributes[name] = _CSS_COLOURS.get(value, value)
    attributes.pop("clip-path", None)
    if element.tag == "a":  # the keyboard has the filters, and would otherwise stop at every bar
        attributes = {"href": attributes["href"], "tabindex": "-1"}
    if element.tag == "g":
        attributes.pop("id", None)
    element.attrib = attributes

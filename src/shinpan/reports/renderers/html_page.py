"""The frame of every HTML page: its styles and scripts are inside, and its policy allows nothing else."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from shinpan.reports import display
from shinpan.reports.interface_words import Words
from shinpan.reports.tables.cell_types import TONES, Badge, Bar, Numeral
from shinpan.text import printable

MAX_ROWS = 200  # of a table


def asset(name: str) -> str:
    return files("shinpan.reports").joinpath("assets", name).read_text(encoding="utf-8")


def _policy_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _script_data(value: object) -> Markup:
    """JSON that cannot end the script element that holds it."""
    return Markup(msgspec.json.encode(value).replace(b"<", rb"\u003c").decode())


def _with_code(sentence: str) -> Markup:
    """Our messages put commands and keys in backticks."""
    parts = display.one_line(sentence).split("`")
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


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shinpan.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(script_data=_script_data, with_code=_with_code)
    environment.globals.update(
        display=display, MAX_ROWS=MAX_ROWS, TONES=TONES, Badge=Badge, Bar=Bar, Numeral=Numeral
    )
    return environment


def page_parts(
    template: str,
    say: Words,
    scripts: Sequence[str] = (),
    styles: Sequence[str] = ("report.css",),
    served: bool = False,
    **content: object,
) -> Iterator[str]:
    """Yield a page in parts, since one can be large. A `served` page may talk to its own server."""
    style = "".join(asset(name) for name in ("base.css", *styles))
    own = "'self'" if served else "'none'"
    script = "\n".join(asset(name) for name in ("theme.js", *scripts))
    policy = (
        f"default-src 'none'; style-src {_policy_hash(style)}; script-src {_policy_hash(script)}; "
        f"base-uri 'none'; form-action {own}; connect-src {own}"
    )
    page = templates().get_template(template)
    return page.generate(say=say, style=Markup(style), script=Markup(script), policy=policy, **content)


def render_page(template: str, say: Words, **options: Any) -> str:
    return "".join(page_parts(template, say, **options))

import pytest
from markupsafe import Markup

from shinpan.reports import html


@pytest.fixture
def blank_plots(monkeypatch):
    """Draw no plots, which take most of the time of writing a report."""
    monkeypatch.setitem(html._templates().filters, "svg", lambda plot: Markup("<svg></svg>"))

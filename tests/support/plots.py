import pytest
from markupsafe import Markup


@pytest.fixture
def blank_plots(monkeypatch):
    """Draw no plots, which take most of the time of writing a report."""
    monkeypatch.setattr("shinpan.reports.plots.plot", lambda *_: Markup("<svg></svg>"))

"""A result in a notebook."""

from shinpan.reports.interface_words import Words
from shinpan.reports.renderers.html_page import templates
from shinpan.reports.summary import summary_of
from shinpan.result import Result


def result_fragment(result: Result) -> str:
    """With no stylesheet, so that it takes the notebook's own theme and changes nothing around it."""
    say = Words("en", result.titles)
    return templates().get_template("notebook.html").render(say=say, summary=summary_of(result, say))

"""What sentences and reports call the criteria and measures that shinpan itself has named."""

from shinpan.messages import section
from shinpan.text import Text


def criterion_title(name: str, method: str | None) -> Text:
    """A method with no criterion gives one of its own name, and "errors: 100" would read as a count."""
    return (section("reports.criterion").get(name) if name == method else None) or Text(name, name)


def measure_title(name: str) -> Text:
    """In English it is the suite's own key."""
    return Text(name, section("reports.measure").get(name, Text(name, name)).ja)

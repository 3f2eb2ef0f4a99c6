from tests.support.browser import browser
from tests.support.review_server import start_review

__all__ = ["browser", "start_review"]

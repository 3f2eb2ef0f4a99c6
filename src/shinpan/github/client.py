"""The few GitHub REST calls that publish a decision."""

import json
from dataclasses import dataclass, field
from itertools import count
from typing import Annotated, Any
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from msgspec import Meta, Struct
from yarl import URL

from shinpan.errors import InputError, ShinpanError
from shinpan.providers.certificates import trusted_certificates
from shinpan.providers.proxies import proxy_for
from shinpan.result import Result

MAX_DESCRIPTION = 140
MAX_COMMENT = 65_536
_PAGE = 100
PENDING = "The judge is at work."
STATES = {0: "success", 1: "failure", 3: "failure", 4: "error"}


class Commit(Struct, frozen=True):
    """What a status is set on. The patterns hold when one is decoded, since both parts go into a URL."""

    repository: Annotated[str, Meta(pattern=r"^[\w-]+/(?!\.\.?\Z)[\w.-]+\Z")]
    sha: Annotated[str, Meta(pattern=r"^[0-9a-f]+\Z")]
    pull_request: int | None = None
    job_url: str | None = None


class GitHubError(ShinpanError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class GitHub:
    api_url: str
    token: str = field(repr=False)
    repository: str

    def set_status(
        self, sha: str, result: Result, *, context: str = "shinpan", target_url: str | None = None
    ) -> None:
        self.set_state(sha, STATES[result.exit_code], result.headline, context=context, target_url=target_url)

    def set_state(
        self, sha: str, state: str, description: str, *, context: str, target_url: str | None = None
    ) -> None:
        status = {"state": state, "description": _description(description), "context": context}
        self._call("POST", f"statuses/{sha}", status | ({"target_url": target_url} if target_url else {}))

    def keep_comment(self, pull_request: int, marker: str, text: str) -> None:
        """Rewrite the comment that starts with `marker`, or add it."""
        comment = {"body": f"{marker}\n{text}"[:MAX_COMMENT]}
        if (earlier := self._find_comment(pull_request, marker)) is None:
            self._call("POST", f"issues/{pull_request}/comments", comment)
        else:
            self._call("PATCH", f"issues/comments/{earlier}", comment)

    def _find_comment(self, pull_request: int, marker: str) -> int | None:
        for page in count(1):
            comments = self._call("GET", f"issues/{pull_request}/comments?per_page={_PAGE}&page={page}")
            for comment in comments:
                if comment["body"].startswith(marker):
                    return int(comment["id"])
            if len(comments) < _PAGE:
                break
        return None

    def _call(self, method: str, path: str, body: dict[str, str] | None = None) -> Any:
        request = Request(
            f"{self.api_url.rstrip('/')}/repos/{self.repository}/{path}",
            data=None if body is None else json.dumps(body).encode(),
            headers={
                "Accept": "application/vnd.github+json",
                "Content-Type": "application/json",
                "User-Agent": "shinpan",
            },
            method=method,
        )
        token = self.token.strip()
        if not (token.isascii() and token.isprintable()):  # urllib's own error would quote it
            raise GitHubError("The token holds a character that no token has. Copy it again.")
        request.add_unredirected_header("Authorization", f"Bearer {token}")
        try:
            proxied = proxy_for(URL(self.api_url), with_key=bool(token))
            opener = build_opener(
                ProxyHandler(None if proxied else {}), HTTPSHandler(context=trusted_certificates())
            )
            with opener.open(request, timeout=30) as response:
                return json.load(response)
        except InputError as error:
            raise GitHubError(str(error)) from None
        except HTTPError as error:
            raise GitHubError(f"GitHub answered {error.code} to {method} {path}.", error.code) from None
        except OSError as error:
            raise GitHubError(f"GitHub could not be reached ({error}).") from None


def _description(text: str) -> str:
    # GitHub refuses characters that take four bytes, such as emoji and 𠮷.
    line = "".join(char if ord(char) <= 0xFFFF else "?" for char in " ".join(text.split()))
    return line if len(line) <= MAX_DESCRIPTION else line[: MAX_DESCRIPTION - 1] + "…"

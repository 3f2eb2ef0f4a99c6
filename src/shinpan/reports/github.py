"""Publishing a run's decision from inside a GitHub Actions job."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated, Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import msgspec
from msgspec import Meta, Struct
from yarl import URL

from shinpan.errors import InputError, ShinpanError
from shinpan.providers.http import proxy_for, trusted_certificates
from shinpan.result import Result
from shinpan.text import short

PENDING = "The judge is at work."
STATES = {0: "success", 1: "failure", 3: "failure", 4: "error"}  # of a commit, by exit code

_MAX_DESCRIPTION = 140
_MAX_COMMENT = 65_536
_PAGE = 100
_NO_RESULT = "shinpan gave no result. The job's log says why."
_VARIABLES = ("GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_SHA", "GITHUB_EVENT_PATH", "GITHUB_STEP_SUMMARY")


def publish(folder: Path, environment: Mapping[str, str], *, context: str, comment: bool) -> Iterator[str]:
    """Write the job summary, the commit status and the comment. Yield a warning for each that is refused.

    A run with no result is published too, so that an earlier pass is not left standing.
    """
    if absent := [name for name in _VARIABLES if not environment.get(name)]:
        raise InputError(f"{absent[0]} is not set. Run this command in a GitHub Actions job.")
    result, summary = _read_reports(folder)
    _append(environment["GITHUB_STEP_SUMMARY"], summary)
    if outputs := environment.get("GITHUB_OUTPUT"):
        _append(outputs, f"decision={(result.decision or 'none') if result else 'invalid'}")

    commit = commit_of(environment)
    github = GitHub(environment["GITHUB_API_URL"], environment.get("GITHUB_TOKEN", ""), commit.repository)
    state, description = (STATES[result.exit_code], result.headline) if result else ("error", _NO_RESULT)
    set_status = partial(
        github.set_state, commit.sha, state, description, context=context, target_url=commit.job_url
    )
    yield from _warn_if_refused("commit status", "statuses", set_status)
    if comment and commit.pull_request:
        marker = f"<!-- shinpan:{quote(context).replace('-', '%2D')} -->"
        keep_comment = partial(github.keep_comment, commit.pull_request, marker, summary)
        yield from _warn_if_refused("comment", "pull-requests", keep_comment)


def _read_reports(folder: Path) -> tuple[Result | None, str]:
    try:
        result = msgspec.json.decode((folder / "result.json").read_bytes(), type=Result)
        return result, (folder / "summary.md").read_text(encoding="utf-8")
    except (FileNotFoundError, msgspec.DecodeError):
        return None, _NO_RESULT


def _append(path: str, text: str) -> None:
    with Path(path).open("a", encoding="utf-8") as file:
        file.write(text + "\n")


def _warn_if_refused(what: str, permission: str, write: Callable[[], None]) -> Iterator[str]:
    try:
        write()
    except GitHubError as error:
        lacking = f" It needs `{permission}: write`, which a fork's token lacks."
        remedy = lacking if error.status == 403 else ""
        yield f"The {what} was not written. {error}{remedy} The job summary has the result."


class Commit(Struct, frozen=True):
    """What a status is set on. The patterns hold when one is decoded, since both parts go into a URL."""

    repository: Annotated[str, Meta(pattern=r"^[\w-]+/(?!\.\.?\Z)[\w.-]+\Z")]
    sha: Annotated[str, Meta(pattern=r"^[0-9a-f]+\Z")]
    pull_request: int | None = None
    job_url: str | None = None


def commit_of(environment: Mapping[str, str]) -> Commit:
    pull_request = json.loads(Path(environment["GITHUB_EVENT_PATH"]).read_bytes()).get("pull_request")
    # In a pull request GITHUB_SHA is a merge commit, whose status nobody sees.
    sha = pull_request["head"]["sha"] if pull_request else environment["GITHUB_SHA"]
    number = pull_request["number"] if pull_request else None
    repository = environment["GITHUB_REPOSITORY"]
    server, run = environment.get("GITHUB_SERVER_URL"), environment.get("GITHUB_RUN_ID")
    job_url = f"{server}/{repository}/actions/runs/{run}" if server and run else None
    return Commit(repository, sha, number, job_url)


class GitHubError(ShinpanError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class GitHub:
    """The few REST calls that publish a decision."""

    api_url: str
    token: str = field(repr=False)
    repository: str

    def set_state(
        self, sha: str, state: str, description: str, *, context: str, target_url: str | None = None
    ) -> None:
        status = {"state": state, "description": _description(description), "context": context}
        self._call("POST", f"statuses/{sha}", status | ({"target_url": target_url} if target_url else {}))

    def keep_comment(self, pull_request: int, marker: str, text: str) -> None:
        """Rewrite the comment that starts with `marker`, or add it."""
        comment = {"body": f"{marker}\n{text}"[:_MAX_COMMENT]}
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
    return short(line, _MAX_DESCRIPTION)

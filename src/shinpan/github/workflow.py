"""Publishing a run's reports from inside a GitHub Actions job."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from urllib.parse import quote

import msgspec

from shinpan.errors import InputError
from shinpan.github.client import Commit, GitHub, GitHubError
from shinpan.result import Result

_NO_RESULT = "shinpan gave no result. The job's log says why."
_VARIABLES = ("GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_SHA", "GITHUB_EVENT_PATH", "GITHUB_STEP_SUMMARY")


def publish(folder: Path, environment: Mapping[str, str], *, context: str, comment: bool) -> Iterator[str]:
    """Write the job summary, the commit status and the comment. Yields a warning for each that is refused.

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
    sha, url = commit.sha, commit.job_url
    if result:
        set_status = partial(github.set_status, sha, result, context=context, target_url=url)
    else:
        set_status = partial(github.set_state, sha, "error", _NO_RESULT, context=context, target_url=url)
    yield from _tolerating("commit status", "statuses", set_status)
    if comment and commit.pull_request:
        marker = f"<!-- shinpan:{quote(context).replace('-', '%2D')} -->"
        keep_comment = partial(github.keep_comment, commit.pull_request, marker, summary)
        yield from _tolerating("comment", "pull-requests", keep_comment)


def commit_of(environment: Mapping[str, str]) -> Commit:
    pull_request = json.loads(Path(environment["GITHUB_EVENT_PATH"]).read_bytes()).get("pull_request")
    # In a pull request GITHUB_SHA is a merge commit, whose status nobody sees.
    sha = pull_request["head"]["sha"] if pull_request else environment["GITHUB_SHA"]
    number = pull_request["number"] if pull_request else None
    return Commit(environment["GITHUB_REPOSITORY"], sha, number, _run_url(environment))


def _read_reports(folder: Path) -> tuple[Result | None, str]:
    try:
        result = msgspec.json.decode((folder / "result.json").read_bytes(), type=Result)
        return result, (folder / "summary.md").read_text(encoding="utf-8")
    except (FileNotFoundError, msgspec.DecodeError):
        return None, _NO_RESULT


def _append(path: str, text: str) -> None:
    with Path(path).open("a", encoding="utf-8") as file:
        file.write(text + "\n")


def _run_url(environment: Mapping[str, str]) -> str | None:
    server, run = environment.get("GITHUB_SERVER_URL"), environment.get("GITHUB_RUN_ID")
    return f"{server}/{environment['GITHUB_REPOSITORY']}/actions/runs/{run}" if server and run else None


def _tolerating(what: str, permission: str, write: Callable[[], None]) -> Iterator[str]:
    try:
        write()
    except GitHubError as error:
        remedy = (
            f" It needs `{permission}: write`, which a fork's token lacks." if error.status == 403 else ""
        )
        yield f"The {what} was not written. {error}{remedy} The job summary has the result."

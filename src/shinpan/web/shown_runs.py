"""What the app shows at a run's or a comparison's address, kept for as long as nothing behind it changes."""

import asyncio
import shlex
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import msgspec
import polars as pl
from aiohttp import web
from msgspec import structs

from shinpan.analysis.since_last_run import earlier_cases, since_last_run, worst_output
from shinpan.calls import digest
from shinpan.errors import InputError
from shinpan.judgments import judgments_table
from shinpan.messages import message
from shinpan.reports import edits
from shinpan.reports.blocks import Badge, Block, Group, Headline, Link, Report, Widget
from shinpan.reports.case_list import CASES_AT_ONCE, CaseList, plain_title, previous_run
from shinpan.reports.cases import PreviousRun
from shinpan.reports.result import page_links, run_report
from shinpan.reports.words import Words, run_title
from shinpan.result import CaseCounts, Result, RunSystem, Usage
from shinpan.run_record import BY_CASE_SCHEMA, RunFacts, RunRecord, own_systems
from shinpan.runner.comparing import compare_from_store
from shinpan.runner.live_systems import secrets_in
from shinpan.runner.overwriting import inputs_of
from shinpan.runner.plan import Plan, existing_store, store_path
from shinpan.runner.planning import comparison_plan
from shinpan.runner.saved_runs import find_run, with_secrets_masked
from shinpan.runner.session import CommandLine
from shinpan.store import Store, judging_stamp, load_run, run_stamp, store_file
from shinpan.suite.schema import Suite
from shinpan.systems.processes import user_function
from shinpan.systems.system import Workspace
from shinpan.text import short
from shinpan.web.site import Site

_MOST_KEPT = 4  # a run of 10,000 cases takes about 100 MB
_FEW_CASES = 1000  # whose previous run is read before the page is sent


@dataclass(frozen=True, repr=False)
class Address:
    """A run, or two that are compared, as the suite and the store stand now."""

    site: Site
    suite: Suite
    sides: tuple[str, ...]  # by number, which a new name does not move
    secrets: frozenset[str]
    stamp: str  # changes with anything that the screen rests on

    @property
    def path(self) -> str:
        return _path(*self.sides)

    @property
    def say(self) -> Words:
        return Words(self.site.language or self.suite.language)

    @property
    def title(self) -> str:
        return " → ".join(
            run_title(int(side.partition(":")[0]), None)[self.say.language] for side in self.sides
        )

    def open_store(self) -> Store:
        return Store(store_path(self.suite, self.site.chosen_store))


def address_of(site: Site, written: Sequence[str]) -> Address:
    suite, sides, stamps = site.suite, [], []
    path, secrets = store_path(suite, site.chosen_store), secrets_in(suite)
    with existing_store(path) as store:
        for run, colon, system in (each.partition(":") for each in written):
            try:
                number = find_run(store, suite, run)
            except InputError:
                say = Words(site.language or suite.language)
                raise web.HTTPNotFound(text=say("problem.no_run", run=short(run))) from None
            sides.append(f"{number}{colon}{system}" if len(written) > 1 else str(number))
            stamps.append(run_stamp(store, number))
        if len(sides) > 1:
            stamps += [judging_stamp(store, suite.name), *_file_stamps(suite, site.chosen_store)]
    stamp = digest(str(path), sides, stamps, sorted(secrets), site.language or suite.language)
    return Address(site, suite, tuple(sides), secrets, stamp.removeprefix("sha256:"))


def _file_stamps(suite: Suite, store: Path | None) -> Iterator[str]:
    """Yield the size and the time of each file that a comparison reads."""
    workspace, files = Workspace(suite=suite.name, folder=suite.folder), inputs_of(suite, store)
    for check in (each.check for each in suite.criteria if each.check):
        if check.python:
            files += user_function(
                check.python, ("output", "case"), check.timeout, workspace, "A check"
            ).files
    for file in files:
        if file != store_file(store_path(suite, store)):
            with suppress(OSError):
                found = file.stat()
                yield f"{file} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def _path(*sides: str) -> str:
    return "/".join(["/runs" if len(sides) == 1 else "/compare", *(quote(side, safe=":") for side in sides)])


@dataclass(frozen=True, repr=False)
class Shown:
    address: Address
    record: RunRecord
    needs_calls: bool = False
    _parts: dict[int, bytes] = field(default_factory=dict)

    @cached_property
    def cases(self) -> CaseList:
        return CaseList(self.record, Words(self.record.rules.language, self.record.result.titles))

    @cached_property
    def previous(self) -> PreviousRun | None:
        """All of a lone system's previous run. Its result holds only the cases that changed most."""
        record, since = self.record, self.record.result.since_last_run
        if since is None:
            return None
        with self.address.open_store() as store:
            earlier = with_secrets_masked(load_run(store, since.run), self.address.secrets)
        (system, *_), then = own_systems(record.result), own_systems(earlier.result)
        known_as = system if system in then else then[0]
        if len(since.cases) < since.worse + since.better:
            since = since_last_run(earlier, known_as, record, system, len(record.cases))
        same = earlier_cases(earlier, known_as, record)
        output = worst_output(earlier, known_as)  # as the grid shows today's
        return previous_run(since, {id: output(case) for id, case in same.items()})

    @cached_property
    def report(self) -> Report:
        record, address, say = self.record, self.address, self.cases.say
        served = {"path": address.path, "stamp": address.stamp}
        grid = self.cases.widget(served, self.previous if len(record.cases) <= _FEW_CASES else None)
        command = f"shinpan compare {address.site.arguments} {shlex.join(address.sides)}"
        actions = Widget("actions.html", {"command": self.needs_calls and command, "links": [*self._links()]})
        if not record.judgments.is_empty() or not self.needs_calls:
            return run_report(record, grid=grid, actions=[actions])
        badge, facts = Badge(say("grid.undecided"), "doubt"), edits.saved_run_facts(record.result, say)
        headline = Headline(record.result.headline, badge, beside_badge=say.sentences(facts))
        summary: list[Block] = [headline, actions, *edits.baseline_edits(record, say)]
        links = {id: text for id, text in page_links(say).items() if id in ("decision", "cases")}
        content: list[Block] = [Group("summary", "", summary, id="decision"), grid]
        return Report(say, content, record.name, f"{badge} · {record.name}", links)

    def part(self, start: int) -> bytes:
        """Return some of the grid's cases, as JSON."""
        if start not in self._parts:
            views = self.cases.views(self.cases.ids[start : start + CASES_AT_ONCE], self.previous)
            self._parts[start] = msgspec.json.encode(views)
        return self._parts[start]

    def _links(self) -> Iterator[Link]:
        result, say, sides = self.record.result, self.cases.say, self.address.sides
        if since := result.since_last_run:
            title = plain_title(since.run, since.name, say)
            yield Link(say("grid.compare_with", run=title), _path(str(since.run), sides[0]))
        runs = result.compared_runs
        both: list[RunSystem] = [each for each in (runs.baseline, runs.candidate) if each] if runs else []
        for run, name in {each.run: each.name for each in both}.items():
            yield Link(say("grid.open_run", run=plain_title(run, name, say)), _path(str(run)))
        if len(sides) > 1:
            yield Link(say("grid.swap"), _path(*reversed(sides)))


def _shown_at(address: Address) -> Shown:
    site, needs_calls = address.site, False
    if len(address.sides) == 1:
        with address.open_store() as store:
            record = load_run(store, int(address.sides[0]))
    else:
        plan = comparison_plan(address.suite, site.chosen_store, *address.sides)
        stored = asyncio.run(compare_from_store(plan, CommandLine(site.arguments)))
        needs_calls = stored.needs_calls
        is_judged = stored.record and not (needs_calls and stored.record.result.decision == "invalid")
        record = stored.record if stored.record and is_judged else _unjudged(plan, address)
    record = replace(
        record,
        rules=record.rules.changed(language=address.say.language),
        origin=replace(record.origin, arguments=site.arguments),
    )
    return Shown(address, with_secrets_masked(record, address.secrets), needs_calls)


def _unjudged(plan: Plan, address: Address) -> RunRecord:
    """Return two runs' outputs and versions alone. Figures from some of their judgments would mislead."""
    result = Result(
        decision="invalid",
        exit_code=4,
        headline=message("runs.needs_calls")[address.say.language],
        **dict.fromkeys(("reasons", "warnings", "advice", "systems", "comparisons"), ()),  # type: ignore[arg-type]
        signature="",
        cases=CaseCounts(total=len(plan.cases), judged=0),
        baseline=plan.rules.baseline,
        candidates={runs.candidate.called: "invalid"}
        if (runs := plan.compared_runs) and runs.candidate
        else {},
        usage=Usage(),
    )
    return RunRecord(
        name=plan.name,
        rules=plan.rules,
        facts=RunFacts(),
        result=structs.replace(result, compared_runs=plan.compared_runs),
        judgments=judgments_table([]),
        by_case=pl.DataFrame(schema=BY_CASE_SCHEMA),
        cases=plan.cases,
        versions=plan.saved_versions,
    )


class Kept:
    """The screens that were opened last, by their stamps. Each is made once, in a thread."""

    def __init__(self) -> None:
        self._screens: dict[str, Future[Shown]] = {}
        self._threads = ThreadPoolExecutor(2)

    def by_stamp(self, stamp: str) -> Future[Shown] | None:
        found = self._screens.pop(stamp, None)
        if found is None or (found.done() and (found.cancelled() or found.exception())):
            return None
        return self._screens.setdefault(stamp, found)

    def at(self, address: Address) -> Future[Shown]:
        found = self.by_stamp(address.stamp) or self._threads.submit(_shown_at, address)
        self._screens[address.stamp] = found
        for stamp in list(self._screens)[:-_MOST_KEPT]:
            del self._screens[stamp]
        return found

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

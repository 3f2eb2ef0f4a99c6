"""A rater who reads each output's stated quality, and works through the real commands and routes."""

import csv
import html
import json
import re
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import shinpan
from shinpan.store import Store
from tests.support.command import shinpan_command
from tests.support.suites import qualities


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows, encoding="utf-8-sig", **dialect):
    with path.open("w", encoding=encoding, errors="replace", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def answers_to(keys, outputs):
    quality = {side: qualities(text)[0] for side, text in outputs.items()}

    def answer(key):
        if key.startswith("better"):
            return "tie" if quality["A"] == quality["B"] else max(quality, key=quality.get)
        own = quality[key[-1]]
        if key.startswith("place"):
            return str(1 + sum(other > own for other in quality.values()))
        if key.startswith("errors"):
            return "none" if own > 3 else f"minor | Addition | {outputs[key[-1]].split(',')[0]},"
        return str(own)

    return {key: answer(key) for key in keys}


def filled_rows(suite):
    path = suite.parent / "blank.csv"
    path.unlink(missing_ok=True)
    assert shinpan_command("review", suite, "--export", path).code == 0
    rows = read_rows(path)
    for row in rows:
        outputs = {key[-1]: cell for key, cell in row.items() if key.startswith("output ")}
        row |= answers_to(
            [key for key, cell in row.items() if not (cell or key.startswith(("rater", "note")))], outputs
        )
    return rows


def import_rows(suite, rows, *arguments, name="sheet.csv", **saving):
    sheet = write_rows(suite.parent / name, rows, **saving)
    return shinpan_command("review", suite, "--import", sheet, *arguments)


def label_all(suite, rater="rater-1"):
    ran = import_rows(suite, filled_rows(suite), "--rater", rater)
    assert ran.code == 0, ran.err


def labels_of(suite):
    """What `export` gives: the labels that count."""
    path = suite.parent / "exported.csv"
    ran = shinpan_command("export", suite, "--what", "labels", "--out", path)
    assert ran.code == 0 or "no human labels" in ran.err, ran.err
    return [] if ran.code else read_rows(path)


def stale_warnings(suite):
    return [warning for warning in shinpan.run(suite).warnings if "stale" in warning]


def as_first_released(suite):
    """Cut the store's labels down to what the first release kept, under its key."""
    with Store(suite.parent / ".shinpan") as store:
        for rowid, subject, judgment in store.query("SELECT rowid, subject, judgment FROM labels"):
            label = json.loads(judgment)
            details = json.loads(label["details"])
            kept = {key: details[key] for key in ("ticket", "answers", "errors") if key in details}
            store.query(
                "UPDATE labels SET subject = ?, judgment = ? WHERE rowid = ?",
                json.dumps(json.loads(subject)[:4]),
                json.dumps(label | {"details": json.dumps(kept)}).encode(),
                rowid,
            )


def with_first_released_tickets(rows):
    return [row | {"ticket": row["ticket"].split("-")[0]} for row in rows]


def open_page(url, **query):
    with urlopen(url + "?" + "&".join(f"{key}={value}" for key, value in query.items())) as response:
        return html.unescape(response.read().decode())


def shown_answers(page):
    return dict(re.findall(r'data-key="(.+?)" data-answer="(.*?)"', page))


def right_answers(page):
    outputs = dict(zip("ABC", re.findall(r'class="text output">(.*?)</p>', page), strict=False))
    return answers_to(shown_answers(page), outputs)


def post_page(url, page, answers=None, rater="rater-1", to="label"):
    ticket = re.search(r'data-ticket="(.+?)"', page)[1]
    return status_of(url + to, {"rater": rater, "ticket": ticket, "answers": answers or right_answers(page)})


def status_of(url, posted=None):
    body = posted and json.dumps(posted).encode()
    try:
        with urlopen(Request(url, body, {"Content-Type": "application/json"})) as response:
            return response.status
    except HTTPError as error:
        with error:
            return error.code

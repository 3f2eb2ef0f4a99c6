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

# The short name that tests use for each title. Earlier releases had these names as their headers.
SHORT_NAMES = {
    r"(?:Output|出力) (\w)": r"output \1",
    r"Context of output (\w)|出力 (\w) の参照情報": r"context \1\2",
    r"Note on output (\w)|出力 (\w) のメモ": r"note \1\2",
    r"(?:Score of (\w)|出力 (\w) の点数): (.+)": r"\3 \1\2",
    r"(?:Is it true of (\w)|出力 (\w) に当てはまるか): (.+)": r"\3 \1\2",
    r"Item to check in (\w)|出力 (\w) で確認する項目": r"item \1\2",
    r"(?:Place of (\w)|出力 (\w) の順位): (.+)": r"place: \3 \1\2",
    r"(?:Which is better|どちらが良いか): (.+)": r"better: \1",
    r"Errors in (\w)\?|出力 (\w) の誤りの有無": r"errors \1\2",
    r"(.+): (?:Errors in (\w)\?|出力 (\w) の誤りの有無)": r"\1 \2\3",
    r"(?:Error|誤り) (\w\d+):? (?:words|該当箇所)": r"words \1",
    r"(?:Error|誤り) (\w\d+):? (?:type|種類)": r"type \1",
    r"(?:Error|誤り) (\w\d+):? (?:severity|重大度)": r"severity \1",
    "ID": "id",
    "Rater|評価者": "rater",
    "Status|状況": "status",
    "Input|入力": "input",
    "Context|参照情報": "context",
    "Reference answer|模範解答": "reference",
    "Marking guide|採点基準": "guide",
    "Note|メモ": "note",
    "Guide to this row|この行の記入のしかた": "instructions",
    r"Sample \(.+|抽出区分.+": "sample",
    r"Ticket \(.+|照合コード.+": "ticket",
}


class Header(str):
    """A header that is equal to its short name, and is written back as it was exported."""

    def __new__(cls, written):
        title = written.partition("\n")[0].replace("総合", "overall")
        names = (
            found.expand(name) for each, name in SHORT_NAMES.items() if (found := re.fullmatch(each, title))
        )
        header = super().__new__(cls, next(names, written))
        header.written = written
        return header


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    keys = list(map(Header, header))
    return [dict(zip(keys, row, strict=True)) for row in rows]


def write_rows(path, rows, encoding="utf-8-sig", **dialect):
    with path.open("w", encoding=encoding, errors="replace", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writerow({key: getattr(key, "written", key) for key in rows[0]})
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


def error_in(slot, words, kind="Addition", severity="Minor"):
    return {f"words {slot}": words, f"type {slot}": kind, f"severity {slot}": severity}


def blank_rows(suite, *arguments):
    path = suite.parent / "blank.csv"
    path.unlink(missing_ok=True)
    ran = shinpan_command("review", suite, "--export", path, *arguments)
    assert ran.code == 0, ran.err
    return read_rows(path)


def filled_rows(suite):
    rows, optional = blank_rows(suite), ("rater", "note", "words", "type", "severity")
    for row in rows:
        outputs = {key[-1]: cell for key, cell in row.items() if key.startswith("output ")}
        asked = [key for key, cell in row.items() if not (cell or key.startswith(optional))]
        for key, answer in answers_to(asked, outputs).items():
            if "|" in answer:
                row |= error_in(f"{key[-1]}1", *answer.split(" | ")[::-1])
            row[key] = "Has errors" if "|" in answer else answer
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


def with_earlier_headers(rows):
    """Return rows as sheets had them before: with short headers, and an output's errors in one cell."""

    def cell(row, key):
        parts = (f"{part} {key[-1]}1" for part in ("severity", "type", "words"))
        return " | ".join(map(row.get, parts)) if row[key] == "Has errors" else row[key]

    kept = [key for key in rows[0] if not key.startswith(("words ", "type ", "severity "))]
    return [{str(key): cell(row, key) for key in kept} for row in rows]


def with_first_released_tickets(rows):
    return [row | {"ticket": row["ticket"].split("-")[0]} for row in with_earlier_headers(rows)]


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

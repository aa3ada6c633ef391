"""Reads and compares results. Rows come in any order, a missing field equals null, and floats agree to rounding."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb

Row = dict[str, Any]


class Fault(Exception):
    """Redbrook did something wrong."""


def read(path: Path) -> list[Row]:
    """A sink that has had no row may have no file."""
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def spelling(value: Any) -> str:
    return json.dumps(plain(value), sort_keys=True, ensure_ascii=False)


def plain(value: Any) -> Any:
    """As Redbrook writes it, without the fields that are null."""
    match value:
        case dict():
            return {name: plain(item) for name, item in value.items() if item is not None}
        case list():
            return [plain(item) for item in value]
        case datetime():
            return f"{value.isoformat()}Z"
        case date():
            return f"{value.isoformat()}T00:00:00Z"
        case Decimal():
            return float(value)
    return value


def result(path: Path, appends: bool) -> list[Row]:
    """The rows that a sink's records leave. If the query `appends`, they must be the rows themselves."""
    records = read(path)
    events = [record for record in records if record.get("op") in ("c", "u", "d")]
    if not events:
        return records
    if appends or len(events) < len(records):
        raise Fault(f"a change event is among plain records: {spelling(events[0])}")
    table: Counter[str] = Counter()
    for event in events:
        before, after = event.get("before"), event.get("after")
        if (before is None, after is None) != (event["op"] == "c", event["op"] == "d"):
            raise Fault(f"an event does not fit its op: {json.dumps(event)}")
        if before is not None:
            if not table[spelling(before)]:
                raise Fault(f"a row is taken back that is not there: {spelling(before)}")
            table[spelling(before)] -= 1
        if after is not None:
            table[spelling(after)] += 1
    return [json.loads(row) for row in table.elements()]


def compare(got: list[Row], expected: list[Row]) -> None:
    mine, theirs = Counter(map(spelling, got)), Counter(map(spelling, expected))
    missing: dict[str, list[Row]] = defaultdict(list)
    for row in map(json.loads, (theirs - mine).elements()):
        missing[outline(row)].append(row)
    wrong = []
    for row in map(json.loads, (mine - theirs).elements()):
        candidates = missing[outline(row)]
        if (place := next((place for place, other in enumerate(candidates) if agree(row, other)), None)) is None:
            wrong.append(row)
        else:
            del candidates[place]
    if (lacking := [row for rows in missing.values() for row in rows]) or wrong:
        raise Fault(f"the rows differ: {len(got)} for {len(expected)}. Wrong: {some(wrong)}. Missing: {some(lacking)}")


def some(rows: list[Row]) -> str:
    return ", ".join(map(spelling, rows[:3])) or "none"


def outline(row: Row) -> str:
    """What rounding cannot change."""
    return repr([(name, value if isinstance(value, str) else None) for name, value in row.items()])


def agree(got: Any, expected: Any) -> bool:
    if isinstance(got, dict) and isinstance(expected, dict):
        return got.keys() == expected.keys() and all(agree(got[name], expected[name]) for name in got)
    if isinstance(got, list) and isinstance(expected, list):
        return len(got) == len(expected) and all(map(agree, got, expected))
    if {type(got), type(expected)} in ({float}, {float, int}):
        return math.isclose(got, expected, rel_tol=1e-9, abs_tol=1e-9)
    return type(got) is type(expected) and bool(got == expected)


def left_by(events: Iterable[Row], key: list[str]) -> list[Row]:
    """The rows of a source with `changes: true`."""
    table: dict[tuple[Any, ...], Row] = {}
    for event in events:
        if event["op"] == "t":
            table.clear()
        if before := event.get("before"):
            table.pop(tuple(before[name] for name in key), None)
        if after := event.get("after"):
            table[tuple(after[name] for name in key)] = after
    return list(table.values())


class Oracle:
    """DuckDB."""

    def __init__(self, scratch: Path) -> None:
        self.connection, self.file = duckdb.connect(config={"threads": 1}), scratch / "oracle.jsonl"

    def load(self, name: str, columns: dict[str, str], rows: list[Row]) -> None:
        self.file.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        read = f"read_json('{self.file}', format = 'newline_delimited', columns = {columns})"
        self.connection.execute(f"create or replace table {name} as from {read}")

    def rows(self, query: str) -> list[Row]:
        cursor = self.connection.execute(query)
        names = [name for name, *_ in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

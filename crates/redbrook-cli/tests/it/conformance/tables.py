"""The tables that generated queries read, and their histories. Values are few, so that they meet, tie and repeat."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random
from typing import Any

from rows import Row, left_by

# A `float` is a multiple of a small power of two, so that its sums are exact and can be compared, grouped and sorted. The
# last digits of a `rough` number depend on the order of the additions.
COLUMNS = {
    "id": "int",
    "k": "int",
    "num": "int",
    "x": "float",
    "wild": "rough",
    "s": "text",
    "flag": "bool",
    "ts": "time",
    "tags": "ints",
}
DECLARED = {"int": "int", "float": "float", "rough": "float", "text": "string", "bool": "bool", "ints": "list"}
IN_DUCKDB = {"int": "bigint", "float": "double", "rough": "double", "time": "timestamp", "ints": "bigint[]"}
TEXTS = ["a", "b", "ab", "B", "", "é", "1"]
START = datetime(2024, 5, 1, 23, 58, 30)
MAX_DELAY_SECONDS = 20

KEYS = {"live1": ["id"], "live2": ["id"], "live3": ["k", "id"]}
UNTIMED = ["log1", "log2"]
# No two of `ticks` have one time, and no two of `rates` one time and one `k`.
TIMED = ["ticks", "events", "rates"]


@dataclass(frozen=True)
class Table:
    name: str
    is_declared: bool
    records: list[Row]

    def source(self) -> dict[str, Any]:
        fields = {name: DECLARED[kind] for name, kind in COLUMNS.items() if self.is_declared and kind in DECLARED}
        source: dict[str, Any] = {"file": {"path": f"{self.name}.jsonl"}, "fields": fields | {"ts": "timestamp"}}
        if self.name in KEYS:
            source |= {"changes": True, "key": list(KEYS[self.name])}
        if self.name in TIMED:
            source["time"] = {"field": "ts", "max_delay": f"{MAX_DELAY_SECONDS}s", "idle_after": "1d"}
        return source

    def rows_after(self, count: int) -> list[Row]:
        return left_by(self.records[:count], KEYS[self.name]) if self.name in KEYS else self.records[:count]


def tables(random: Random) -> dict[str, Table]:
    histories = {name: changes(random, key) for name, key in KEYS.items()}
    histories |= {name: repeated(random, [row(random) for _ in range(length(random))]) for name in UNTIMED}
    histories |= {name: timed(random, name) for name in TIMED}
    return {name: Table(name, random.random() < 0.5, records) for name, records in histories.items()}


def length(random: Random) -> int:
    return random.randint(0, 2) if random.random() < 0.05 else random.randint(10, 25)


def moment(second: int) -> str:
    return f"{(START + timedelta(seconds=second)).isoformat()}Z"


def row(random: Random) -> Row:
    """A null is written out or left out, and a whole float is spelt in both ways."""
    values = {
        "k": random.randrange(5),
        "num": random.randint(-3, 9),
        "x": random.choice([random.randint(-8, 16) / 4, random.randint(0, 3)]),
        "wild": random.choice([0.1, 0.7, 3.3, 1e-7, 123456.789, 1e17]),
        "s": random.choice(TEXTS),
        "flag": random.random() < 0.5,
        "ts": moment(5 * random.randrange(40)),
        "tags": [random.choice([0, 1, 2, 3, None]) for _ in range(random.randrange(4))],
    }
    kept = {name: None if random.random() < 0.08 else value for name, value in values.items() if random.random() > 0.05}
    return {"id": random.randrange(20), **kept}


def repeated(random: Random, rows: list[Row]) -> list[Row]:
    return [each for each in rows for _ in range(random.choice([1, 1, 1, 1, 1, 2, 3]))]


def timed(random: Random, name: str) -> list[Row]:
    """Out of order, but never late."""
    second, rows = random.randrange(10), []
    for _ in range(length(random)):
        second += random.choice([1, 2, 5, 5, 10, 10, 30] + [0, 0] * (name == "events"))
        key = {"k": random.randrange(4)} if name == "rates" else {}
        rows.append((second + random.uniform(0, MAX_DELAY_SECONDS), row(random) | key | {"ts": moment(second)}))
    arrived = [each for _, each in sorted(rows, key=lambda pair: pair[0])]
    return repeated(random, arrived) if name == "events" else arrived


def changes(random: Random, key: list[str]) -> list[Row]:
    events: list[Row] = []
    for _ in range(3 * length(random)):
        rows, new = left_by(events, key), row(random)
        new |= {name: random.randrange(5) for name in key if new.get(name) is None}
        op = random.choices("crudt", [35, 5, 40, 20, 0.7])[0] if rows else "c"
        if op in "crt":
            events.append({"op": op} if op == "t" else {"op": op, "before": None, "after": new})
            continue
        old = random.choice(rows)
        old_key = {name: old[name] for name in key}
        before = random.choice([old, old_key])
        if op == "d":
            events.append({"op": op, "before": before, "after": None})
        elif random.random() < 0.2:
            events.append({"op": op, "before": before, "after": old | {name: new[name] for name in key}})
        else:
            changed = {name: new.get(name) for name in random.sample(list(COLUMNS), random.choice([1, 2, 9]))}
            events.append({"op": op, "before": random.choice([before, None]), "after": old | changed | old_key})
    return events

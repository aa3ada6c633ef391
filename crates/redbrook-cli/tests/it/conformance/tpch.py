"""Keeps TPC-H's queries up to date while rows are added and deleted, and compares them with DuckDB's on the way."""

import csv
import json
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from pathlib import Path
from random import Random
from typing import Any

import rows
from jobs import Runner, Setup, arguments
from rows import Fault, Row

KEYS = {
    "region": ["r_regionkey"],
    "nation": ["n_nationkey"],
    "supplier": ["s_suppkey"],
    "customer": ["c_custkey"],
    "part": ["p_partkey"],
    "partsupp": ["ps_partkey", "ps_suppkey"],
    "orders": ["o_orderkey"],
    "lineitem": ["l_orderkey", "l_linenumber"],
}
# By the ending of a column's name: its type here, and in DuckDB.
TYPES = {
    "key|linenumber|size|availqty|shippriority": ("int", "bigint"),
    "price|cost|acctbal|quantity|discount|tax": ("decimal", "decimal(15, 2)"),
    "date": ("timestamp", "date"),
    "": ("string", "text"),
}
# Whether a row is there after each instalment, and how many rows in a hundred have that life.
LIVES = {(1, 1, 1): 55, (0, 1, 1): 15, (1, 0, 1): 10, (1, 1, 0): 10, (0, 1, 0): 5, (1, 0, 0): 5}
INSTALMENTS = 3
USUAL = Setup("folder", 2)


def types(column: str) -> tuple[str, str]:
    return next(both for ending, both in TYPES.items() if re.search(f"({ending})$", column))


def generate(scale: float, folder: Path) -> dict[str, list[Row]]:
    program = Path(sysconfig.get_path("scripts"), "tpchgen-cli")
    subprocess.run([program, "csv", "--quiet", "--scale-factor", str(scale), "--output-dir", folder], check=True)
    tables = {}
    for name, key in KEYS.items():
        with (folder / f"{name}.csv").open(newline="") as file:
            # With so few suppliers, a part can have one twice.
            tables[name] = list({tuple(row[column] for column in key): row for row in csv.DictReader(file)}.values())
    return tables


def history(table: list[Row], key: list[str], random: Random) -> list[list[Row]]:
    """The events of each instalment."""
    instalments: list[list[Row]] = [[] for _ in range(INSTALMENTS)]
    for row in table:
        [life] = random.choices(list(LIVES), list(LIVES.values()))
        # Most queries would be left with nothing if the smallest tables lost as many.
        if len(table) < 50 and random.random() < 0.7:
            life = (1, 1, 1)
        for events, was_there, is_there in zip(instalments, (0, *life), life, strict=False):
            if is_there and not was_there:
                events.append({"op": "c", "after": row})
            elif was_there and not is_there:
                events.append({"op": "d", "before": {column: row[column] for column in key}})
    return [random.sample(events, len(events)) for events in instalments]


def job(tables: dict[str, list[Row]], queries: dict[str, str]) -> dict[str, Any]:
    sources = {
        name: {
            "file": {"path": f"{name}.jsonl"},
            "changes": True,
            "key": KEYS[name],
            "fields": {column: types(column)[0] for column in table[0]},
        }
        for name, table in tables.items()
        if any(re.search(rf"\b{KEYS[name][0].split('_')[0]}_", sql) for sql in queries.values())
    }
    sinks = [{"file": {"path": f"out/{name}.jsonl"}, "sql": sql} for name, sql in queries.items()]
    return {"name": "tpch", "on_error": "fail", "sources": sources, "sinks": sinks}


def faults(runner: Runner, tables: dict[str, list[Row]], queries: dict[str, str], setup: Setup, seed: int) -> list[str]:
    random, found, results = Random(seed), [], defaultdict[str, set[str]](set)
    histories = {name: history(table, KEYS[name], random) for name, table in tables.items()}
    instalments = [
        {f"{name}.jsonl": [f"{json.dumps(event)}\n" for event in events[place]] for name, events in histories.items()}
        for place in range(INSTALMENTS)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        oracle = rows.Oracle(Path(scratch))
        for done in runner.run(job(tables, queries), instalments, setup, Path(scratch), random):
            for name, events in histories.items():
                left = rows.left_by((event for each in events[:done] for event in each), KEYS[name])
                oracle.load(name, {column: types(column)[1] for column in tables[name][0]}, left)
            for name, sql in queries.items():
                expected = oracle.rows(sql)
                results[name] |= set(map(rows.spelling, expected)) - {"{}"}
                try:
                    rows.compare(rows.result(Path(scratch, f"out/{name}.jsonl"), appends=False), expected)
                except Fault as fault:
                    found.append(f"{name}, after instalment {done} ({setup}): {fault}")
    return found + [f"{name} has no rows to compare" for name in queries if not results[name] and setup == USUAL]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", metavar="QUERY", help="such as q7")
    parser.add_argument("--all", action="store_true", help="also run on each store, with 1 and 8 partitions, and with kills")
    parser.add_argument("--scale", type=float, default=0.001, help="the scale factor (0.001)")
    parser.add_argument("--seed", type=int, default=0, help="picks the rows that come and go (0)")
    options = parser.parse_args()
    runner, found = Runner(options.binary, options.redis), []
    _, *parts = re.split(r"^-- (q\d+)\n", Path(__file__).with_suffix(".sql").read_text(), flags=re.MULTILINE)
    queries = {name: sql for name, sql in zip(parts[::2], parts[1::2], strict=True) if name in (options.only or [name])}
    with tempfile.TemporaryDirectory() as scratch:
        tables = generate(options.scale, Path(scratch))
        for name, sql in list(queries.items()):
            try:
                runner.check(job(tables, {name: sql}), Path(scratch))
            except Fault as fault:
                found.append(f"{name} is refused: {fault}")
                del queries[name]
    for setup in [USUAL, *runner.setups() * options.all] if queries else []:
        try:
            found += faults(runner, tables, queries, setup, options.seed)
        except Fault as fault:
            found.append(f"{setup}: {fault}")
    if found or not queries:
        sys.exit("\n".join(found) or "There is no such query.")
    print(f"{len(queries)} queries gave DuckDB's rows, with {runner.kills} kills")


if __name__ == "__main__":
    main()

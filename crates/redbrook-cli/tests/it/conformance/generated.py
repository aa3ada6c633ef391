"""Compares random queries over random histories with DuckDB. A seed makes one job: its tables, views, queries and set-up.

A query that fails is reduced, and printed with its input.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

import duckdb
import rows
import yaml
from jobs import Runner, Setup, arguments, cut
from relations import Relation, mentions, spelt, table, waits
from rows import Fault
from streams import Streams
from tables import COLUMNS, IN_DUCKDB, KEYS, TIMED, UNTIMED, Table, tables

QUERIES_IN_A_JOB = 20
LARGEST_RESULT = 1000
RUNS_TO_REDUCE = 150


class Generator(Streams):
    def __init__(self, random: Random) -> None:
        super().__init__(random)
        self.views: dict[str, Relation] = {}
        for name in "view1", "view2":
            self.views[name] = self.query(1)

    def input(self, depth: int) -> Relation:
        if depth > 0 and self.chance(0.75):
            return self.query(depth)
        if self.views and self.chance(0.1):
            name = self.random.choice(list(self.views))
            return self.views[name].named(name)
        return table(self.random.choice([*KEYS, *KEYS, *UNTIMED, *UNTIMED, *TIMED[:2]]))

    def query(self, depth: int) -> Relation:
        while (query := self.any_query(depth)).size > LARGEST_RESULT:
            pass
        return query

    def any_query(self, depth: int) -> Relation:
        if self.chance(0.3 if depth == 1 else 0.05):
            return self.random.choice(self.timed())()
        first = self.input(depth - 1)
        if self.chance(0.5):
            return self.random.choice(self.unary())(first)
        combine = self.random.choice(self.binary())
        if self.chance(0.2):
            return self.by_name(first, lambda named: combine(named, named))
        return combine(*self.random.sample([first, self.input(depth - 2)], 2))


@dataclass(frozen=True)
class Trial:
    seed: int
    tables: dict[str, Table]
    views: dict[str, Relation]
    queries: list[Relation]
    setup: Setup
    instalments: int

    @staticmethod
    def of(seed: int, has_redis: bool) -> "Trial":
        random = Random(seed)
        histories, generator = tables(random), Generator(random)
        queries = [generator.query(random.choice([1, 1, 2, 2, 3])) for _ in range(QUERIES_IN_A_JOB)]
        store = random.choice(["memory", "folder", "folder", "redis" if has_redis else "folder"])
        setup = Setup(store, random.choice([1, 2, 2, 3, 8]), kills=random.random() < 0.3 and store != "memory")
        return Trial(seed, histories, generator.views, queries, setup, random.randint(2, 4))

    def text(self, queries: list[Relation]) -> str:
        """Of the queries, and of the views that they read."""
        text = " ".join(query.sql for query in queries)
        for name, view in reversed(self.views.items()):
            text += f" {view.sql}" * mentions(text, name)
        return text

    def read(self) -> list[Table]:
        text = self.text(self.queries)
        return [each for name, each in self.tables.items() if mentions(text, name)]

    def job(self) -> dict[str, Any]:
        text = self.text(self.queries)
        views = {name: spelt(view.sql) for name, view in self.views.items() if mentions(text, name)}
        sinks = [{"file": {"path": f"out/{place}.jsonl"}, "sql": spelt(it.sql)} for place, it in enumerate(self.queries)]
        job = {"name": "generated", "sources": {each.name: each.source() for each in self.read()}, "views": views}
        return job | {"sinks": sinks, "rejects": {"file": {"path": "rejects.jsonl"}}}

    def simpler(self) -> Iterator["Trial"]:
        """Of a trial with one query."""
        if self.setup != Setup():
            yield replace(self, setup=Setup(), instalments=1)
        for part in inside(self.queries[0]):
            yield replace(self, queries=[part])
        for setup in replace(self.setup, kills=False), replace(self.setup, partitions=1):
            if setup != self.setup:
                yield replace(self, setup=setup)

    def without(self, name: str, start: int, length: int) -> "Trial":
        records = self.tables[name].records
        shorter = replace(self.tables[name], records=records[:start] + records[start + length :])
        return replace(self, tables=self.tables | {name: shorter})

    def __str__(self) -> str:
        lines = [f"On the {self.setup}, in {self.instalments} instalments:", yaml.safe_dump(self.job(), **STYLE).strip()]
        for each in self.read():
            lines += [f"{each.name}.jsonl:", *(f"  {json.dumps(record)}" for record in each.records)]
        return "\n".join(lines)


STYLE: dict[str, Any] = {"sort_keys": False, "default_flow_style": None, "width": 10_000, "allow_unicode": True}


def inside(query: Relation) -> Iterator[Relation]:
    for part in query.parts:
        yield from inside(part) if part.is_named else [part]


@dataclass
class Judge:
    runner: Runner
    oracle: rows.Oracle
    # How many results were compared at the end of a job, and how many of those had rows.
    compared: int = 0
    with_rows: int = 0

    def faults(self, trial: Trial) -> dict[int | None, Fault]:
        """By the place of the query, or under None if the whole job is at fault."""
        random, found = Random(trial.seed), dict[int | None, Fault]()
        files = {f"{each.name}.jsonl": [f"{json.dumps(record)}\n" for record in each.records] for each in trial.read()}
        instalments = cut(files, trial.instalments, random)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                for done in self.runner.run(trial.job(), instalments, trial.setup, Path(scratch), random):
                    if letters := rows.read(Path(scratch, "rejects.jsonl")):
                        raise Fault(f"there is a dead letter: {letters[0]}")
                    fed = {name: sum(len(each[name]) for each in instalments[:done]) for name in files}
                    found = self.compare(trial, fed, Path(scratch), done == len(instalments)) | found
            except Fault as fault:
                found[None] = fault
        return found

    def compare(self, trial: Trial, fed: dict[str, int], folder: Path, has_ended: bool) -> dict[int | None, Fault]:
        columns, found = {name: IN_DUCKDB.get(kind, kind) for name, kind in COLUMNS.items()}, dict[int | None, Fault]()
        for each in trial.read():
            self.oracle.load(each.name, columns, each.rows_after(fed[f"{each.name}.jsonl"]))
        for name in trial.job()["views"]:
            self.oracle.rows(f"create or replace view {name} as {spelt(trial.views[name].sql, for_duckdb=True)}")
        for place, query in enumerate(trial.queries):
            try:
                got = rows.result(folder / f"out/{place}.jsonl", query.appends)
                if has_ended or not waits(trial.text([query])):
                    rows.compare(got, self.oracle.rows(spelt(query.sql, for_duckdb=True)))
                    self.compared, self.with_rows = self.compared + has_ended, self.with_rows + (has_ended and bool(got))
            except Fault as fault:
                found[place] = fault
            except duckdb.Error as error:
                found[place] = Fault(f"DuckDB fails: {error}")
        return found

    def culprits(self, trial: Trial) -> Iterator[tuple[Trial, Fault]]:
        """Each query that fails by itself. Where none does, the fewest that were found to fail together."""
        for place, fault in self.faults(trial).items():
            half = len(trial.queries) // 2
            groups = [trial.queries[:half], trial.queries[half:]] if place is None else [[trial.queries[place]]]
            smaller = [found for group in groups if half for found in self.culprits(replace(trial, queries=group))]
            yield from smaller or [(trial, fault)]
            if place is None:
                return

    def reduce(self, trial: Trial, fault: Fault) -> tuple[Trial, Fault]:
        runs = count()

        def adopts(candidate: Trial) -> bool:
            nonlocal trial, fault
            for found in self.faults(candidate).values() if next(runs) < RUNS_TO_REDUCE else []:
                if str(found).split(":")[0] == str(fault).split(":")[0]:
                    trial, fault = candidate, found
                    return True
            return False

        while any(map(adopts, trial.simpler())):
            pass
        for length in 128, 32, 16, 8, 4, 2, 1:
            for name in [each.name for each in trial.read()]:
                for start in reversed(range(0, len(trial.tables[name].records), length)):
                    adopts(trial.without(name, start, length))
        return trial, fault


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first seed (0)")
    parser.add_argument("--queries", type=int, default=QUERIES_IN_A_JOB, help=f"how many ({QUERIES_IN_A_JOB}: one seed's)")
    parser.add_argument("--faults", type=int, default=3, help="stop after the seed that brings so many (3)")
    options = parser.parse_args()
    runner, faults = Runner(options.binary, options.redis), 0
    with tempfile.TemporaryDirectory() as scratch:
        judge = Judge(runner, rows.Oracle(Path(scratch)))
        for seed in range(options.seed, options.seed - options.queries // -QUERIES_IN_A_JOB):
            for trial, fault in judge.culprits(Trial.of(seed, has_redis=runner.redis is not None)):
                if len(trial.queries) == 1:
                    trial, fault = judge.reduce(trial, fault)
                faults += 1
                print(f"--seed {seed}: {fault}\n{trial}\n", flush=True)
            if faults >= options.faults:
                break
    if faults:
        sys.exit(f"{faults} faults")
    print(f"{judge.compared} queries gave DuckDB's result, {judge.with_rows} of them with rows, with {runner.kills} kills")
    if judge.with_rows < judge.compared / 2:
        sys.exit("Too few results have rows to show much.")


if __name__ == "__main__":
    main()

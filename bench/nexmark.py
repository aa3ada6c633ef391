"""Nexmark's queries in SQL, beside Flink. Their job files are those of the cases, on larger files."""

import re
import sys
import tempfile
import textwrap
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean

from .data import HERE, DataSet
from .engines import ENGINES, Redbrook, flink, flink_seconds
from .processes import Process, valkey
from .tables import about, table

CASES = HERE.parent / "cases"
SIDE = CASES / "data/nexmark/side.jsonl"
TITLES = [
    "Pass through",
    "Currency conversion",
    "Selection",
    "Local item suggestion",
    "Average price for a category",
    "Hot items",
    "Average selling price by seller",
    "Highest bid",
    "New users",
    "Winning bids",
    "Log by day and minute",
    "User sessions",
    "Windows by the clock",
    "Side input join",
    "Calculation",
    "Bidding statistics",
    "Channel statistics",
    "Auction statistics",
    "Last bid",
    "Top 10 prices",
    "Bids with their auctions",
    "Channel id",
    "URL directories",
    "Bids, people and auctions",
]
QUERIES = {f"q{number}": title for number, title in enumerate(TITLES)}
STORES = ["memory", "folder", "redis"]
FLINKS = ["flink-1", "flink-2"]
NOT_IN_FLINK = {"q6"}
# Flink gives nothing for a window by the clock that is open when its input ends.
NOT_CHECKED_IN_FLINK = {"q12"}
# The query that is also there in steps, and that job.
IN_STEPS = "q11", "session"
# What is compared of the rows that depend on ties or on the clock.
SETTLED = {
    "q9": "select * exclude (bidder) from {}",
    "q12": "select bidder, sum(bids)::bigint as bids from {} group by bidder",
    "q18": "select * exclude (price) from {}",
    "q19": "select * exclude (bidder) from {}",
}
# As the Nexmark suite for Flink has them.
FLINK_OPTIONS = [
    "table.exec.mini-batch.enabled=true",
    "table.exec.mini-batch.allow-latency=2s",
    "table.exec.mini-batch.size=50000",
    "table.optimizer.distinct-agg.split.enabled=true",
    "execution.checkpointing.interval=180s",
]
# Flink's rows are checked only to show that it was asked the same.
EVENTS_CHECKED_IN_FLINK = 200_000
COLUMNS = "Events a second | Flink's | Times Flink | Peak MB | The server's | Flink's | Share of Flink's"


@dataclass(frozen=True)
class Figures:
    per_second: float
    megabytes: float
    server_megabytes: float | None = None


@dataclass(frozen=True)
class Query:
    name: str
    data: DataSet

    @property
    def padded(self) -> str:
        return f"q{int(self.name[1:]):02}"

    def job(self) -> str:
        own = self.data.file(f"{self.padded}.yaml")
        text = (own if own.exists() else CASES / "nexmark" / self.padded / "job.yaml").read_text()
        text = text.replace("../../data/nexmark/side.jsonl", f'"{SIDE}"')
        return re.sub(r"\.\./\.\./data/nexmark/([\w.]+)", r'"${DATA}/\1"', text)

    def sql(self, engine: str) -> tuple[str, str]:
        """What makes an engine's tables, and the query. That is Redbrook's, unless the engine has its own."""
        tables, *own = re.split(r"^-- (q\d+)\n", self.data.filled(f"queries.{engine}.sql", SIDE=SIDE), flags=re.MULTILINE)
        usual = textwrap.dedent(self.job().split("sql: |\n")[1].split("sinks:")[0])
        return tables, dict(zip(own[::2], own[1::2], strict=True)).get(self.padded, usual).strip()

    def warm(self) -> None:
        self.data.read_ahead(self.job())

    def check(self, out: Path) -> None:
        self.data.compare(self.name, "".join(self.sql("duckdb")), out, SETTLED.get(self.name, "from {}"))


def in_redbrook(query: Query, job: str, store: str, redbrook: Redbrook, is_checked: bool = False) -> Figures:
    """Unless its rows are checked, they are discarded."""
    with (
        tempfile.TemporaryDirectory(dir=query.data.folder) as folder,
        valkey(Path(folder)) if store == "redis" else nullcontext() as server,
    ):
        scratch, sink = Path(folder), "file: {path: out/rows.jsonl}" if is_checked else "discard: {}"
        (scratch / "job.yaml").write_text(f"{job.split('sinks:')[0]}sinks:\n  - {sink}\n")
        place = server.url if server else str(scratch / "state") if store == "folder" else "memory"
        query.warm()
        with Process(redbrook.run(scratch / "job.yaml", place), scratch / "log", DATA=query.data.folder) as process:
            usage = process.finish()
        server_megabytes = server.peak_megabytes() if server else None
        if is_checked:
            query.check(scratch / "out")
    said = "checked" if is_checked else f"{usage.seconds:.1f} s, {usage.peak_megabytes:,.0f} MB"
    print(f"{query.name}, {store}: {said}", file=sys.stderr)
    return Figures(query.data.records / usage.seconds, usage.peak_megabytes, server_megabytes)


def in_flink(query: Query, engine: str) -> Figures:
    tables, sql = query.sql("flink")
    with tempfile.TemporaryDirectory(dir=query.data.folder) as folder:
        script = f"{tables}create table results with ('connector' = 'blackhole') as {sql};\n"
        line = flink(script, engine.split("-")[1], Path(folder), *FLINK_OPTIONS)
        query.warm()
        with Process(line, Path(folder, "log")) as process:
            megabytes, seconds = process.finish().peak_megabytes, flink_seconds(process)
    print(f"{query.name}, {engine}: {seconds:.1f} s, {megabytes:,.0f} MB", file=sys.stderr)
    return Figures(query.data.records / seconds, megabytes)


def check_flink(names: list[str], data: DataSet) -> None:
    """One process runs them all, each into a folder of change events."""
    data = replace(data, records=min(data.records, EVENTS_CHECKED_IN_FLINK))
    data.prepare()
    queries = [Query(name, data) for name in names]
    with tempfile.TemporaryDirectory(dir=data.folder) as folder:
        script = queries[0].sql("flink")[0]
        for query in queries:
            sink = f"'connector' = 'filesystem', 'path' = '{folder}/{query.name}', 'format' = 'debezium-json'"
            script += f"create table {query.name} with ({sink}) as {query.sql('flink')[1]};\n"
        with Process(flink(script, "2", Path(folder), *FLINK_OPTIONS), Path(folder, "log")) as process:
            process.finish()
        for query in queries:
            if query.name not in NOT_CHECKED_IN_FLINK:
                query.check(Path(folder, query.name))
    print(f"flink: checked on {data.records:,} events", file=sys.stderr)


def report(data: DataSet, names: list[str], engines: list[str], redbrook: Redbrook, is_checked: bool) -> str:
    data.prepare()
    stores, flinks = ([engine for engine in engines if engine in kind] for kind in (STORES, FLINKS))
    shared = [name for name in names if flinks and name not in NOT_IN_FLINK]
    if is_checked and shared:
        check_flink(shared, data)
    theirs: dict[str, Figures] = {}
    ours: dict[str, dict[str, Figures]] = {store: {} for store in stores}
    in_steps: dict[str, Figures] = {}
    for name in names:
        query = Query(name, data)
        for store in stores:
            ours[store][name] = in_redbrook(query, query.job(), store, redbrook)
            if name == IN_STEPS[0]:
                in_steps[store] = in_redbrook(query, data.file(f"{IN_STEPS[1]}.yaml").read_text(), store, redbrook)
            if is_checked:
                in_redbrook(query, query.job(), store, redbrook, is_checked)
        if name in shared:
            theirs[name] = max((in_flink(query, engine) for engine in flinks), key=lambda run: run.per_second)
    if not stores:
        return table(f"Query | {COLUMNS}", [row(title(name), None, figures) for name, figures in theirs.items()])
    return "\n\n".join(compare(store, ours[store], theirs, in_steps.get(store)) for store in stores)


def compare(store: str, ours: dict[str, Figures], theirs: dict[str, Figures], in_steps: Figures | None) -> str:
    rows = [row(title(name), figures, theirs.get(name)) for name, figures in ours.items()]
    counted = list(theirs or ours)
    means = mean([ours[name] for name in counted]), mean(list(theirs.values())) if theirs else None
    rows.append(row(f"**Geometric mean of {len(counted)}**", *means))
    if in_steps:
        rows.append(row(f"{IN_STEPS[0]} in steps, in place of SQL", in_steps, theirs.get(IN_STEPS[0])))
    return table(f"{ENGINES[store]} | {COLUMNS}", rows)


def title(name: str) -> str:
    return f"{name} {QUERIES[name]}"


def mean(runs: list[Figures]) -> Figures:
    servers = [run.server_megabytes for run in runs if run.server_megabytes]
    rate, megabytes = geometric_mean(run.per_second for run in runs), geometric_mean(run.megabytes for run in runs)
    return Figures(rate, megabytes, geometric_mean(servers) if servers else None)


def row(name: str, ours: Figures | None, theirs: Figures | None) -> list[str]:
    rates = [about(run.per_second if run else None) for run in (ours, theirs)]
    peaks = [ours.megabytes, ours.server_megabytes] if ours else [None, None]
    times = share = ""
    if ours and theirs:
        times = f"{ours.per_second / theirs.per_second:.1f}"
        share = f"{(ours.megabytes + (ours.server_megabytes or 0)) / theirs.megabytes:.0%}"
    return [name, *rates, times, *map(about, [*peaks, theirs.megabytes if theirs else None]), share]

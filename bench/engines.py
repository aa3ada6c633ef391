"""Runs one job in one engine, and checks its rows against DuckDB's."""

import subprocess
import sys
import sysconfig
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from .data import DUCK, HERE, DataSet
from .processes import Process, Usage, valkey

ENGINES = {
    "memory": "Redbrook, memory store",
    "folder": "Redbrook, folder store",
    "redis": "Redbrook, Redis store",
    "flink-1": "Flink, parallelism 1",
    "flink-2": "Flink, parallelism 2",
    "duckdb": "DuckDB",
    "bytewax": "Bytewax",
}


@dataclass(frozen=True)
class Redbrook:
    binary: str
    commit_interval: str

    def run(self, job: Path, store: str) -> list[str]:
        return [self.binary, "run", str(job), "--store", store, "--commit-interval", self.commit_interval]


@dataclass(frozen=True)
class Run:
    records: int
    usage: Usage
    server_cpu_seconds: float | None = None
    longest_call_ms: float | None = None

    @property
    def per_second(self) -> float:
        return self.records / self.usage.seconds


def flink(sql: str, parallelism: str, scratch: Path, *more_options: str) -> list[str]:
    jars = f"{sysconfig.get_path('purelib')}/pyflink/lib/*"
    subprocess.run(["javac", "-proc:none", "-cp", jars, "-d", scratch, HERE / "FlinkSql.java"], check=True)
    (scratch / "job.sql").write_text(sql)
    options = [
        f"parallelism.default={parallelism}",
        "pipeline.object-reuse=true",
        "table.local-time-zone=UTC",
        "execution.checkpointing.interval=10s",
        f"execution.checkpointing.dir={(scratch / 'checkpoints').as_uri()}",
        # Or a job with a task that ends early can idle until the next checkpoint.
        "execution.checkpointing.checkpoints-after-tasks-finish.enabled=false",
        *more_options,
    ]
    return ["java", "-XX:+UseParallelGC", "-cp", f"{jars}:{scratch}", "FlinkSql", f"{scratch}/job.sql", *options]


def flink_seconds(process: Process) -> float:
    """Those of its job, without its start."""
    return float(process.log.read_text().split("job_seconds")[1].split()[0])


def measure(engine: str, data: DataSet, job: str, redbrook: Redbrook) -> Run:
    with (
        tempfile.TemporaryDirectory(dir=data.folder) as folder,
        valkey(Path(folder)) if engine == "redis" else nullcontext() as server,
    ):
        scratch, out = Path(folder), Path(folder, "out")
        out.mkdir()
        match engine.split("-"):
            case ["flink", parallelism]:
                line = flink(data.filled(f"{job}.flink.sql", OUT=out), parallelism, scratch)
            case ["duckdb"]:
                line = [*DUCK, "run", f"copy ({data.filled(f'{job}.duckdb.sql')}) to '{out}/rows.json'"]
            case ["bytewax"]:
                line = [sys.executable, "-B", "-m", "bytewax.run", f"{data.file(f'{job}_bytewax.py')}:flow"]
            case _:
                store = server.url if server else str(scratch / "state") if engine == "folder" else "memory"
                line = redbrook.run(data.file(f"{job}.yaml"), store)
        data.warm(job)
        with Process(line, scratch / "log", DATA=data.folder, OUT=out) as process:
            usage = process.finish()
        if engine.startswith("flink"):
            usage = replace(usage, seconds=flink_seconds(process))
        run = Run(data.records, usage)
        if server:
            run = replace(run, server_cpu_seconds=server.cpu_seconds(), longest_call_ms=server.longest_call_ms())
        data.check(job, out)
    print(f"{data.name}/{job}, {engine}: {usage.seconds:.1f} s, {usage.peak_megabytes:,.0f} MB", file=sys.stderr)
    return run

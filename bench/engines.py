"""Runs one job in one engine, and checks every row against DuckDB's."""

import os
import string
import subprocess
import sys
import sysconfig
import tempfile
import time
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

HERE = Path(__file__).resolve().parent
JOBS = HERE / "jobs"
DUCK = [sys.executable, str(HERE / "duck.py")]
# What an order has beside its note, as JSON.
ORDER_BYTES = 87


@dataclass(frozen=True)
class Setup:
    redbrook: Path
    cache: Path
    records: int
    keys: int
    payload: int
    commit_interval: str

    def tenth(self) -> "Setup":
        return replace(self, records=self.records // 10)

    def data(self) -> Path:
        """The folder of input files, which are made once."""
        folder = self.cache / f"orders-{self.records}-{self.keys}-{self.payload}"
        if not (folder / "complete").exists():
            folder.mkdir(parents=True, exist_ok=True)
            note = max(self.payload - ORDER_BYTES, 1)
            sql = filled("orders.sql", DATA=folder, RECORDS=self.records, KEYS=self.keys, NOTE_BYTES=note)
            subprocess.run([*DUCK, "run", sql], check=True)
            (folder / "complete").touch()
        return folder


@dataclass(frozen=True)
class Run:
    per_second: float
    cpu_seconds: float
    peak_megabytes: float


def filled(name: str, **values: object) -> str:
    return string.Template((JOBS / name).read_text()).substitute(values)


def command(engine: str, job: str, setup: Setup, scratch: Path) -> list[str]:
    names = {"DATA": setup.data(), "OUT": scratch / "out"}
    match engine.split():
        case ["redbrook", store]:
            store = str(scratch / "state") if store == "folder" else store
            options = ["--store", store, "--commit-interval", setup.commit_interval]
            return [str(setup.redbrook), "run", str(JOBS / f"{job}.yaml"), *options]
        case ["duckdb"]:
            return [*DUCK, "run", f"copy ({filled(f'{job}.duckdb.sql', **names)}) to '{names['OUT']}/rows.json'"]
        case ["bytewax"]:
            return [sys.executable, "-B", "-m", "bytewax.run", f"{JOBS}/{job}_bytewax.py:flow"]
        case ["flink", parallelism]:
            jars = f"{sysconfig.get_path('purelib')}/pyflink/lib/*"
            subprocess.run(["javac", "-proc:none", "-cp", jars, "-d", scratch, HERE / "FlinkSql.java"], check=True)
            (scratch / "job.sql").write_text(filled(f"{job}.flink.sql", **names))
            options = [
                f"parallelism.default={parallelism}",
                "pipeline.object-reuse=true",
                "table.local-time-zone=UTC",
                "execution.checkpointing.interval=10s",
                f"execution.checkpointing.dir={(scratch / 'checkpoints').as_uri()}",
            ]
            return ["java", "-XX:+UseParallelGC", "-cp", f"{jars}:{scratch}", "FlinkSql", f"{scratch}/job.sql", *options]
    raise ValueError(f"no such engine: {engine}")


def check(job: str, setup: Setup, out: Path) -> None:
    query = filled(f"{job}.duckdb.sql", DATA=setup.data())
    expected = setup.data() / f"{job}-{zlib.crc32(query.encode()):08x}.expected.json"
    if not expected.exists():
        subprocess.run([*DUCK, "run", f"copy ({query}) to '{expected}' (use_tmp_file true)"], check=True)
    subprocess.run([*DUCK, "compare", query, expected, out], check=True)


def measure(engine: str, job: str, setup: Setup) -> Run:
    with tempfile.TemporaryDirectory(dir=setup.data()) as folder:
        scratch = Path(folder)
        (scratch / "out").mkdir()
        line = command(engine, job, setup, scratch)
        variables = {**os.environ, "DATA": str(setup.data()), "OUT": str(scratch / "out")}
        with (scratch / "log").open("w") as log:
            start = time.monotonic()
            process = subprocess.Popen(line, env=variables, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.monotonic() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        printed = (scratch / "log").read_text()
        if process.returncode:
            sys.exit(f"{engine} failed on {job}, with status {process.returncode}:\n{printed}")
        check(job, setup, scratch / "out")
    if engine.startswith("flink"):
        seconds = float(printed.split("job_seconds")[1].split()[0])
    megabyte = 1 << 20 if sys.platform == "darwin" else 1 << 10
    run = Run(setup.records / seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / megabyte)
    print(f"{job}, {engine}: {run.per_second:,.0f} a second, {run.peak_megabytes:,.0f} MB", file=sys.stderr)
    return run

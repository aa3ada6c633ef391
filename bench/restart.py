"""A worker with very many open sessions: its memory, and what it takes to go on after it is killed."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from .data import DataSet
from .engines import Redbrook
from .processes import Process, valkey
from .tables import about, milliseconds, table


def report(keys: int, redbrook: Redbrook) -> str:
    data = DataSet("restart", keys, {"KEYS": keys})
    data.prepare()
    with tempfile.TemporaryDirectory(dir=data.folder) as folder, valkey(Path(folder)) as server:
        orders, out = Path(folder, "orders.jsonl"), Path(folder, "out")
        out.mkdir()
        shutil.copy(data.folder / "before.jsonl", orders)

        def worker(*options: str) -> Process:
            line = [*redbrook.run(data.file("session.yaml"), server.url), "--lease", "2s", *options]
            return Process(line, Path(folder, "log"), INPUT=orders, OUT=out)

        def tasks() -> list[dict[str, Any]]:
            """None until the job exists."""
            line = [redbrook.binary, "job", "status", "session", "--json", "--store", server.url]
            asked = subprocess.run(line, capture_output=True)
            return [] if asked.returncode else json.loads(asked.stdout)["tasks"]

        commits: list[int] = []

        def is_at_rest() -> bool:
            """Whether it has read everything, and has made no commit since the last look."""
            now = tasks()
            commits.append(sum(task["commits"] for task in now))
            return sum(task["counts"]["read"] for task in now) == keys and commits[-2:-1] == commits[-1:]

        with worker() as process:
            process.wait_until(is_at_rest, 0.25)
            first, first_server = process.kill(), server.cpu_seconds()
        first_call = server.longest_call_ms()
        server.forget_calls()
        with orders.open("ab") as file:
            file.write((data.folder / "after.jsonl").read_bytes())
        with worker("--catch-up") as process:
            second, second_server = process.finish(), server.cpu_seconds() - first_server
        second_call = server.longest_call_ms()
        with worker("--drain") as process:
            process.finish()
        data.check("session", out)
    runs = {"Until the kill": (first, first_server, first_call), "The restart": (second, second_server, second_call)}
    rows = [
        [name, about(usage.cpu_seconds), about(server_cpu), about(usage.peak_megabytes), milliseconds(call)]
        for name, (usage, server_cpu, call) in runs.items()
    ]
    return table(f"{keys:,} open sessions | CPU seconds | The server's | Peak MB | Longest call, ms", rows)

"""Runs a job whose files grow in instalments, with a worker for each, which may be killed in the middle."""

import argparse
import socket
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any
from urllib.parse import urlsplit

import yaml
from rows import Fault

PATIENCE_SECONDS = 120
# For each file, the lines that it gains.
Instalment = dict[str, list[str]]


@dataclass(frozen=True)
class Setup:
    store: str = "memory"
    partitions: int = 1
    kills: bool = False

    def __str__(self) -> str:
        return f"{self.store} store, partitions: {self.partitions}{', with kills' * self.kills}"


class Exit(Fault):
    def __init__(self, status: int, said: str) -> None:
        lines = [line for line in said.splitlines() if not line.startswith("guarantee: ")]
        super().__init__("\n".join([f"the exit status is {status}:", *lines[-20:]]))
        self.status, self.said = status, said


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("binary", type=lambda path: Path(path).resolve(strict=True), help="the redbrook to test")
    parser.add_argument("--redis", metavar="URL", help="a scratch server. Without one, the Redis store is left out")
    return parser


def cut(files: Instalment, count: int, random: Random) -> list[Instalment]:
    """Each file is cut at places of its own, so that now one is ahead and now another. A header stays in front."""
    instalments: list[Instalment] = [{} for _ in range(count)]
    for name, lines in files.items():
        ends = [*sorted(random.randint(1, max(len(lines), 1)) for _ in range(count - 1)), len(lines)]
        for instalment, start, end in zip(instalments, [0, *ends], ends, strict=False):
            instalment[name] = lines[start:end]
    return instalments


@dataclass
class Runner:
    binary: Path
    redis: str | None
    # Of workers that had written something, and had not ended.
    kills: int = 0

    def setups(self) -> list[Setup]:
        durable = ["folder", "redis"] if self.redis else ["folder"]
        ways = [("memory", False), *((store, kills) for store in durable for kills in (False, True))]
        return [Setup(store, partitions, kills) for partitions in (1, 8) for store, kills in ways]

    def check(self, job: dict[str, Any], folder: Path) -> None:
        (folder / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
        with self.worker(["check", "job.yaml"], folder) as worker:
            self.finish(worker, folder)

    def run(
        self, job: dict[str, Any], instalments: list[Instalment], setup: Setup, folder: Path, random: Random
    ) -> Iterator[int]:
        """Whenever the sinks, whose files are in `out`, are up to date, gives the number of instalments so far."""
        (folder / "job.yaml").write_text(yaml.safe_dump(job | {"partitions": setup.partitions}, sort_keys=False))
        line = ["run", "job.yaml", "--commit-interval", random.choice(["1ms", "100ms"]), "--store"]
        if setup.store == "redis" and self.redis:
            line += [self.redis, "--prefix", uuid.uuid4().hex, *["--lease", "500ms"] * setup.kills]
        else:
            line += [setup.store]
        for count, instalment in enumerate(instalments, 1):
            for name, lines in instalment.items():
                with (folder / name).open("a", encoding="utf-8", newline="") as file:
                    file.writelines(lines)
            is_last = count == len(instalments)
            if setup.store == "memory" and not is_last:
                continue
            flags = [] if is_last else ["--catch-up"]
            if setup.kills:
                self.interrupt([*line, *flags], setup, folder, random)
                if not is_last and random.random() < 0.7:
                    continue
            with self.worker([*line, *flags], folder) as worker:
                self.finish(worker, folder)
            yield count

    def interrupt(self, line: list[str], setup: Setup, folder: Path, random: Random) -> None:
        """Kills a worker as soon as it writes to a sink, or once it has been seen to change its store so many times."""
        with self.watch(setup, folder) as store:
            sinks, changes_left = sizes(folder / "out"), round(2 ** random.uniform(1, 6))
            seen, deadline = store(), time.monotonic() + PATIENCE_SECONDS
            with self.worker(line, folder) as worker:
                while changes_left and sizes(folder / "out") == sinks:
                    if worker.poll() is not None:
                        return self.finish(worker, folder)
                    if time.monotonic() > deadline:
                        raise Fault(f"it has not ended after {PATIENCE_SECONDS} s")
                    time.sleep(0.002)
                    before, seen = seen, store()
                    changes_left -= seen != before
            self.kills += worker.returncode < 0

    @contextmanager
    def watch(self, setup: Setup, folder: Path) -> Iterator[Callable[[], object]]:
        """Gives a function whose value changes with every write to the store."""
        if setup.store == "folder":
            yield lambda: sizes(folder / "folder")
            return
        url = urlsplit(self.redis or "")
        with socket.create_connection((url.hostname, url.port or 6379)) as server, server.makefile("rb") as replies:

            def changes() -> list[bytes]:
                server.sendall(b"INFO persistence\r\n")
                lines = replies.read(int(replies.readline()[1:]) + 2).splitlines()
                return [line for line in lines if line.startswith(b"rdb_changes_since_last_save")]

            yield changes

    @contextmanager
    def worker(self, line: list[str], folder: Path) -> Iterator[subprocess.Popen[bytes]]:
        with (folder / "log").open("w") as log:
            child = subprocess.Popen([self.binary, *line], cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            yield child
        finally:
            child.kill()
            child.wait()

    def finish(self, worker: subprocess.Popen[bytes], folder: Path) -> None:
        try:
            if status := worker.wait(PATIENCE_SECONDS):
                raise Exit(status, (folder / "log").read_text())
        except subprocess.TimeoutExpired:
            raise Fault(f"it has not ended after {PATIENCE_SECONDS} s") from None


def sizes(folder: Path) -> dict[Path, int]:
    found = {}
    # A file may be renamed meanwhile.
    with suppress(FileNotFoundError):
        for file in folder.iterdir():
            if size := file.stat().st_size:
                found[file] = size
    return found

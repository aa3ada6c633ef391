"""Programs that are measured: an engine, and the server that it keeps its state on."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


class Process:
    """It is killed at the end of its `with`, unless it has ended."""

    def __init__(self, line: list[str], log: Path, **variables: object) -> None:
        self.line, self.log, self.start = line, log, time.monotonic()
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        with log.open("w") as out:
            self.child = subprocess.Popen(line, env=environment, stdin=subprocess.DEVNULL, stdout=out, stderr=out)

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.wait()

    def finish(self, expected: int = 0) -> Usage:
        _, status, usage = os.wait4(self.child.pid, 0)
        seconds = time.monotonic() - self.start
        self.child.returncode = os.waitstatus_to_exitcode(status)
        if self.child.returncode != expected:
            self.fail(f"ended with status {self.child.returncode}")
        return Usage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)

    def kill(self) -> Usage:
        os.kill(self.child.pid, signal.SIGKILL)
        return self.finish(-signal.SIGKILL)

    def wait_until(self, is_met: Callable[[], bool], pause_seconds: float) -> None:
        while not is_met():
            if self.child.poll() is not None:
                self.fail(f"ended early, with status {self.child.returncode}")
            if time.monotonic() - self.start > PATIENCE_SECONDS:
                self.fail(f"is not ready after {PATIENCE_SECONDS} s")
            time.sleep(pause_seconds)

    def fail(self, how: str) -> None:
        sys.exit(f"`{' '.join(self.line)}` {how}:\n{self.log.read_text()}")


@dataclass(frozen=True)
class Valkey:
    port: int

    @property
    def url(self) -> str:
        return f"redis://127.0.0.1:{self.port}"

    def call(self, command: str) -> Any:
        with socket.create_connection(("127.0.0.1", self.port)) as connection, connection.makefile("rb") as replies:
            connection.sendall(f"{command}\r\n".encode())
            return read_reply(replies)

    def info(self, section: str) -> dict[str, str]:
        return dict(line.split(":", 1) for line in self.call(f"INFO {section}").decode().splitlines() if ":" in line)

    def peak_megabytes(self) -> float:
        return int(self.info("memory")["used_memory_peak"]) / 2**20

    def cpu_seconds(self) -> float:
        """So far, with that of the children that have written its snapshots."""
        fields = self.info("cpu")
        return sum(float(fields[f"used_cpu_{part}"]) for part in ("sys", "user", "sys_children", "user_children"))

    def longest_call_ms(self) -> float:
        """Zero if none took a millisecond."""
        return max((float(entry[2]) / 1000 for entry in self.call("SLOWLOG GET -1")), default=0.0)

    def forget_calls(self) -> None:
        self.call("SLOWLOG RESET")


def read_reply(replies: IO[bytes]) -> Any:
    line = replies.readline()
    match line[:1]:
        case b"*":
            return [read_reply(replies) for _ in range(int(line[1:]))]
        case b"$":
            return replies.read(int(line[1:]) + 2)[:-2]
        case b":":
            return int(line[1:])
        case b"+":
            return line[1:-2]
    raise ConnectionError(f"the server answered {line!r}")


@contextmanager
def valkey(scratch: Path) -> Iterator[Valkey]:
    """A new server on loopback. It has its default settings, but logs every call that takes a millisecond."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--bind 127.0.0.1 --port {port} --slowlog-log-slower-than 1000 --slowlog-max-len 1000000"
    program = os.environ.get("REDBROOK_VALKEY_SERVER", "valkey-server")
    with Process([program, *options.split(), "--dir", str(scratch)], scratch / "server.log") as server:
        server.wait_until(lambda: "Ready to accept connections" in server.log.read_text(), 0.01)
        yield Valkey(port)

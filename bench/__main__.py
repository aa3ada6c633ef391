"""Runs benchmarks, and prints their tables. With the default sizes, it also writes them into docs/performance.md."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from . import peers
from .engines import Setup

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/performance.md"
# All but the first are Cargo's benchmarks of those names.
NAMES = "peers streams queue operators scaling cdc operating client rabbitmq kafka calls discovery read".split()
SIZES = {
    "records": "how many records or messages (peers: 10 million; streams: 4 million; queue: 500,000)",
    "payload": "the bytes in each (104)",
    "keys": "how many different keys (peers: 10,000; streams and queue: 1,000)",
    "commit_interval": "Redbrook's longest time between commits (100ms)",
}


def build(benchmarks: list[str]) -> dict[str, str]:
    """The programs, by name. They are built together, so that they share their dependencies' features."""
    targets = [word for name in benchmarks for word in ("--bench", name)]
    cargo = "cargo build --release --locked --workspace --bin redbrook --message-format json-render-diagnostics"
    printed = subprocess.run([*cargo.split(), *targets], check=True, stdout=subprocess.PIPE, text=True).stdout
    messages = map(json.loads, printed.splitlines())
    return {each["target"]["name"]: each["executable"] for each in messages if each.get("executable")}


def hardware() -> str:
    processors = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", processors.read_text()) if processors.exists() else None
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    processor = model[1] if model else platform.machine()
    return f"The machine: {os.cpu_count()} cores of {processor}, {memory:.0f} GB, {platform.system()}."


def write(name: str, text: str) -> None:
    opening, closing = f"<!-- {name} -->", f"<!-- end of {name} -->"
    before, rest = PAGE.read_text().split(opening)
    PAGE.write_text(f"{before}{opening}\n{text.strip()}\n\n{closing}{rest.split(closing)[1]}")


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)} (all)")
    for size, meaning in SIZES.items():
        parser.add_argument(f"--{size.replace('_', '-')}", type=str if "_" in size else int, help=meaning)
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no such benchmark: {', '.join(unknown)}. There are {', '.join(NAMES)}")
    names = options.names or NAMES
    sizes = {size: value for size in SIZES if (value := getattr(options, size)) is not None}
    if sizes and not set(names) <= {"peers", "streams", "queue"}:
        parser.error("only peers, streams and queue take sizes: name the ones to run")
    if "commit_interval" in sizes and names == ["queue"]:
        parser.error("queue runs no job, so it has no commit interval")

    # The page names one machine, so another may replace only all of it.
    is_kept = not sizes and (set(names) == set(NAMES) or hardware() in PAGE.read_text())
    programs = build([name for name in names if name != "peers"])
    variables = {**os.environ, **{f"REDBROOK_BENCH_{size.upper()}": str(value) for size, value in sizes.items()}}
    for name in names:
        print(f"\n## {name}\n", flush=True)
        if name == "peers":
            chosen = {"records": 10_000_000, "keys": 10_000, "payload": 104, "commit_interval": "100ms", **sizes}
            setup = Setup(Path(programs["redbrook"]), Path(sys.prefix) / "data", **chosen)
            text = peers.report(setup, PAGE.with_name("peers.svg") if is_kept else None)
        else:
            text = subprocess.run(programs[name], env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout
        print(text.strip(), flush=True)
        if is_kept:
            write("hardware", hardware())
            write(name, text)


try:
    main()
except (subprocess.CalledProcessError, FileNotFoundError) as error:
    sys.exit(f"scripts/bench: {error}")

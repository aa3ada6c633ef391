"""Runs benchmarks, and prints their tables. With no options, it also writes them into docs/performance.md."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from . import data, nexmark, peers, restart
from .engines import ENGINES, Redbrook

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/performance.md"
CARGO_BENCHMARKS = "streams queue operators scaling cdc operating client rabbitmq kafka calls discovery read".split()
NAMES = ["peers", "nexmark", "restart", *CARGO_BENCHMARKS]
SIZES = {
    "records": "how many records or messages (peers and nexmark: 10 million; streams: 4 million; queue: 500,000)",
    "payload": "the bytes in each, except in Nexmark (104)",
    "keys": "how many different keys (peers: 10,000 shops; restart: a million; streams and queue: 1,000)",
    "commit_interval": "Redbrook's longest time between commits (100ms)",
}
# The options that pick a part of a benchmark, and the benchmarks that take them.
CHOICES = {"jobs": ["peers"], "queries": ["nexmark"], "engines": ["peers", "nexmark"], "no_check": ["nexmark"]}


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


def choose(parser: argparse.ArgumentParser, words: str | None, known: list[str], separator: str) -> list[str]:
    """Those of `known` that one of the words names, as a whole or by a part."""
    if words is None:
        return known
    names = {each: {each, *each.split(separator)} for each in known}
    if unknown := set(words.split(",")).difference(*names.values()):
        parser.error(f"no such job, query or engine: {', '.join(sorted(unknown))}. There are {', '.join(known)}")
    return [each for each in known if names[each] & set(words.split(","))]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)} (all)")
    for size, meaning in SIZES.items():
        parser.add_argument(f"--{size.replace('_', '-')}", type=str if "_" in size else int, help=meaning)
    parser.add_argument("--jobs", help="for peers: jobs or data sets, such as session,nexmark/join or orders (all)")
    parser.add_argument("--queries", help="for nexmark: such as q4,q19 (all)")
    parser.add_argument("--engines", help=f"any of {','.join(ENGINES)}, or flink (peers: all; nexmark: redis,flink-2)")
    parser.add_argument("--no-check", action="store_true", help="for nexmark: leave out the runs that check the rows")
    parser.add_argument("--binary", type=Path, help="a redbrook to measure, in place of building one")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no such benchmark: {', '.join(unknown)}. There are {', '.join(NAMES)}")
    names = options.names or NAMES
    sizes = {size: value for size in SIZES if (value := getattr(options, size)) is not None}
    if sizes and not set(names) <= {"peers", "nexmark", "restart", "streams", "queue"}:
        parser.error("only peers, nexmark, restart, streams and queue take sizes: name the ones to run")
    if names == ["restart"] and sizes.keys() & {"records", "payload"}:
        parser.error("restart has one small record for each key: give it --keys")
    if names == ["nexmark"] and sizes.keys() & {"keys", "payload"}:
        parser.error("Nexmark's events are fixed: give it --records")
    if "commit_interval" in sizes and names == ["queue"]:
        parser.error("queue runs no job, so it has no commit interval")
    choices = [choice for choice in CHOICES if getattr(options, choice)]
    for choice in choices:
        if not set(CHOICES[choice]) & set(names):
            parser.error(f"--{choice.replace('_', '-')} is only for {' and '.join(CHOICES[choice])}")
    if options.binary and not set(names) <= {"peers", "nexmark", "restart", "streams", "cdc", "operating"}:
        parser.error("only peers, nexmark, restart, streams, cdc and operating run the binary: name the ones to run")
    jobs, engines = choose(parser, options.jobs, list(peers.JOBS), "/"), choose(parser, options.engines, list(ENGINES), "-")
    queries = choose(parser, options.queries, list(nexmark.QUERIES), "/")
    if "nexmark" in names and not set(engines) & {*nexmark.STORES, *nexmark.FLINKS}:
        parser.error("nexmark runs only in Redbrook and Flink: name one of them")

    # The page names one machine, so another may replace only all of it.
    is_standard = not (sizes or choices or options.binary)
    is_kept = is_standard and (set(names) == set(NAMES) or hardware() in PAGE.read_text())
    to_build = [name for name in names if name in CARGO_BENCHMARKS]
    programs = build(to_build) if to_build or not options.binary else {}
    binary = str(options.binary.resolve(strict=True)) if options.binary else programs["redbrook"]
    redbrook = Redbrook(binary, sizes.get("commit_interval", "100ms"))
    settings = {**sizes, "binary": binary}
    variables = os.environ | {f"REDBROOK_BENCH_{name.upper()}": str(value) for name, value in settings.items()}
    for name in names:
        print(f"\n## {name}\n", flush=True)
        if name == "peers":
            records = sizes.get("records", 10_000_000)
            sets = [data.orders(records, sizes.get("keys", 10_000), sizes.get("payload", 104)), data.nexmark(records)]
            text = peers.report(sets, jobs, engines, redbrook, PAGE.with_name("peers.svg") if is_kept else None)
        elif name == "nexmark":
            events, chosen = sizes.get("records", 10_000_000), engines if options.engines else ["redis", "flink-2"]
            text = nexmark.report(data.nexmark(events), queries, chosen, redbrook, is_checked=not options.no_check)
        elif name == "restart":
            text = restart.report(sizes.get("keys", 1_000_000), redbrook)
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

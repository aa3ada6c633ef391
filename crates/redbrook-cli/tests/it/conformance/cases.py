"""Runs the cases under cases/sql and cases/nexmark: on each store, with 1 and 8 partitions, and through kills.

Without --all, each case has one of those set-ups, and the next one at the next commit.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

import rows
import yaml
from jobs import Exit, Runner, Setup, arguments, cut

CASES = Path(__file__).resolve().parents[5] / "cases"


def run(runner: Runner, case: Path, setup: Setup, random: Random) -> None:
    rules = json.loads((case / "case.json").read_text())
    job, files = yaml.safe_load((case / "job.yaml").read_bytes()), {}
    for source in job["sources"].values():
        path = case / source["file"]["path"]
        with path.open(encoding="utf-8", newline="") as file:
            files[path.name], source["file"]["path"] = list(file), path.name
        if "time" in source:
            # However slow the machine, a file that waits for its next instalment is not idle.
            source["time"]["idle_after"] = "1d"
    job["sinks"] = [{"file": {"path": "out/rows.jsonl"}}]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            list(runner.run(job, cut(files, 3 if setup.kills else 1, random), setup, Path(scratch), random))
        except Exit as ended:
            if ended.status != rules.get("exit") or not all(word in ended.said for word in rules["stderr"]):
                raise
        else:
            if "exit" in rules:
                raise rows.Fault("it is not refused")
        got = rows.result(Path(scratch, "out/rows.jsonl"), appends=not rules["changes"])
    rows.compare(got, rows.read(case / "expected.jsonl"))


def commits() -> int:
    """Zero outside a checkout."""
    try:
        return int(subprocess.run(["git", "rev-list", "--count", "HEAD"], cwd=CASES, capture_output=True).stdout or 0)
    except FileNotFoundError:
        return 0


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", metavar="CASE", help="such as q05 or as-of")
    parser.add_argument("--all", action="store_true", help="run each case in every set-up")
    parser.add_argument("--turn", type=int, default=commits(), help="picks the set-ups (the number of commits)")
    options = parser.parse_args()
    runner = Runner(options.binary, options.redis)
    cases = sorted(job.parent for kind in ("sql", "nexmark") for job in CASES.glob(f"{kind}/*/job.yaml"))
    setups, runs, killed_runs, faults = runner.setups(), 0, 0, 0
    for place, case in enumerate(cases):
        if options.only and case.name not in options.only:
            continue
        for setup in setups if options.all else [setups[(place + options.turn) % len(setups)]]:
            runs, killed_runs = runs + 1, killed_runs + setup.kills
            try:
                run(runner, case, setup, Random(f"{case.name} {setup} {options.turn}"))
            except rows.Fault as fault:
                faults += 1
                print(f"--only {case.name} --turn {options.turn} ({setup}): {fault}", flush=True)
    print(f"{runs - faults} of {runs} runs passed, with {runner.kills} kills")
    if runner.kills < killed_runs and not options.only:
        sys.exit("Too few kills found a worker at work.")
    sys.exit(faults > 0 or runs == 0)


if __name__ == "__main__":
    main()

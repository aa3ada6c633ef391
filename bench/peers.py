"""The same jobs in Redbrook and its peers."""

from dataclasses import replace
from pathlib import Path

from .data import DataSet
from .engines import ENGINES, Redbrook, Run, measure
from .tables import about, milliseconds, table

JOBS = {
    "orders/tumble": "Tumble",
    "orders/csv": "Tumble on CSV",
    "orders/hop": "Hop",
    "orders/session": "Session",
    "orders/join": "Interval join",
    "orders/pattern": "Pattern",
    "nexmark/tumble": "Tumble",
    "nexmark/session": "Session",
    "nexmark/join": "Interval join",
    "nexmark/pattern": "Pattern",
}
COLUMNS = "Engine | Records a second | Times Flink | CPU seconds | The server's | Peak MB | Longest call, ms"


def report(sets: list[DataSet], jobs: list[str], engines: list[str], redbrook: Redbrook, plot: Path | None) -> str:
    tables, results = [], {}
    for data in sets:
        own = [job.split("/")[1] for job in jobs if job.startswith(f"{data.name}/")]
        if not own:
            continue
        data.prepare()
        rows = []
        for job in own:
            title = JOBS[f"{data.name}/{job}"]
            runs = results[f"{title}, {data.name}"] = compare(data, job, engines, redbrook)
            flink = next((run for engine, run in runs.items() if engine.startswith("flink")), None)
            named = {ENGINES[engine]: run for engine, run in runs.items()}
            if "bytewax" in engines and data.file(f"{job}_bytewax.py").exists():
                named |= compare_on_a_tenth(data, job, redbrook)
            rows += [["" if index else title, name, *cells(run, flink)] for index, (name, run) in enumerate(named.items())]
        tables.append(table(f"{data.name.title()} | {COLUMNS}", rows))
    if plot:
        draw(results, plot)
    return "\n\n".join(tables)


def compare(data: DataSet, job: str, engines: list[str], redbrook: Redbrook) -> dict[str, Run]:
    """Of Flink's runs, it gives only the faster."""
    runs = {engine: measure(engine, data, job, redbrook) for engine in engines if engine != "bytewax"}
    if {"flink-1", "flink-2"} <= runs.keys():
        del runs[min("flink-1", "flink-2", key=lambda engine: runs[engine].per_second)]
    return runs


def compare_on_a_tenth(data: DataSet, job: str, redbrook: Redbrook) -> dict[str, Run]:
    """Bytewax would take minutes over all of the records."""
    tenth = replace(data, records=data.records // 10)
    tenth.prepare()
    runs = {engine: measure(engine, tenth, job, redbrook) for engine in ("bytewax", "memory")}
    return {f"{ENGINES[engine]}, a tenth of the records": run for engine, run in runs.items()}


def cells(run: Run, flink: Run | None) -> list[str]:
    ratio = f"{run.per_second / flink.per_second:.1f}" if flink else ""
    figures = run.usage.cpu_seconds, run.server_cpu_seconds, run.usage.peak_megabytes
    return [about(run.per_second), ratio, *map(about, figures), milliseconds(run.longest_call_ms)]


def draw(results: dict[str, dict[str, Run]], path: Path) -> None:
    # Imported late, or its memory would count toward every engine's peak.
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "redbrook", "font.size": 9})
    colours = {"memory": "#8c1d14", "folder": "#c2362b", "redis": "#e8948c", "flink": "#4a6785"}
    figure = Figure(figsize=(9, 7), layout="constrained")
    speed, memory = figure.subplots(1, 2, sharey=True)
    for place, (engine, colour) in enumerate(colours.items()):
        runs = [run for each in results.values() for name, run in each.items() if name.startswith(engine)]
        rows = [row + (place - 1.5) * 0.22 for row in range(len(runs))]
        label = ENGINES.get(engine, "Flink")
        rates = speed.barh(rows, [run.per_second / 1e6 for run in runs], 0.2, color=colour, label=label)
        speed.bar_label(rates, fmt="%.2f", padding=2)
        peaks = memory.barh(rows, [run.usage.peak_megabytes for run in runs], 0.2, color=colour)
        memory.bar_label(peaks, fmt="%.0f", padding=2)
    for axes, title in (speed, "Millions of records a second"), (memory, "Peak memory, MB"):
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.1)
    speed.set_yticks(range(len(results)), list(results))
    speed.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, metadata={"Date": None})

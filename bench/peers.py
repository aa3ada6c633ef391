"""The same jobs in Redbrook and its peers."""

from pathlib import Path

from .engines import Run, Setup, measure

JOBS = {
    "window": "Tumble",
    "csv": "Tumble on CSV",
    "hop": "Hop",
    "session": "Session",
    "join": "Interval join",
    "pattern": "Pattern",
}
FLINK, FOLDER, MEMORY, DUCKDB = "Flink", "Redbrook, folder store", "Redbrook, memory store", "DuckDB"


def about(figure: float) -> str:
    """To three digits, since the rest is noise."""
    rounded = float(f"{figure:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def report(setup: Setup, plot: Path | None) -> str:
    lines = ["| Job | Engine | Records a second | Times Flink | CPU seconds | Peak MB |", "|---" * 6 + "|"]
    results: dict[str, dict[str, Run]] = {}
    for job, title in JOBS.items():
        flinks = {parallelism: measure(f"flink {parallelism}", job, setup) for parallelism in (1, 2)}
        parallelism, flink = max(flinks.items(), key=lambda each: each[1].per_second)
        runs = results[title] = {
            MEMORY: measure("redbrook memory", job, setup),
            FOLDER: measure("redbrook folder", job, setup),
            FLINK: flink,
            DUCKDB: measure("duckdb", job, setup),
        }
        if job == "window":
            runs["Bytewax, a tenth of the records"] = measure("bytewax", job, setup.tenth())
            runs[f"{MEMORY}, a tenth of the records"] = measure("redbrook memory", job, setup.tenth())
        for index, (engine, run) in enumerate(runs.items()):
            name = f"Flink, parallelism {parallelism}" if engine == FLINK else engine
            cells = [about(run.per_second), f"{run.per_second / flink.per_second:.1f}"]
            cells += [about(run.cpu_seconds), f"{run.peak_megabytes:,.0f}"]
            lines.append(f"| {'' if index else title} | {name} | {' | '.join(cells)} |")
    if plot:
        draw(results, plot)
    return "\n".join(lines)


def draw(results: dict[str, dict[str, Run]], path: Path) -> None:
    # Imported late, or its memory would count toward every engine's peak.
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "redbrook", "font.size": 9})
    colours = {MEMORY: "#c2362b", FOLDER: "#e8948c", FLINK: "#4a6785"}
    figure = Figure(figsize=(9, 4), layout="constrained")
    speed, memory = figure.subplots(1, 2, sharey=True)
    for place, (engine, colour) in enumerate(colours.items()):
        runs = [each[engine] for each in results.values()]
        rows = [row + (place - 1) * 0.27 for row in range(len(runs))]
        rates = speed.barh(rows, [run.per_second / 1e6 for run in runs], 0.25, color=colour, label=engine)
        speed.bar_label(rates, fmt="%.2f", padding=2)
        peaks = memory.barh(rows, [run.peak_megabytes for run in runs], 0.25, color=colour)
        memory.bar_label(peaks, fmt="%.0f", padding=2)
    for axes, title in (speed, "Millions of records a second"), (memory, "Peak memory, MB"):
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.1)
    speed.set_yticks(range(len(results)), list(results))
    speed.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None})

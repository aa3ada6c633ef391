"""Markdown."""


def about(figure: float | None) -> str:
    """To three digits, since the rest is noise."""
    if figure is None:
        return ""
    rounded = float(f"{figure:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def milliseconds(longest_call: float | None) -> str:
    return "under 1" if longest_call == 0 else about(longest_call)


def table(columns: str, rows: list[list[str]]) -> str:
    lines = [f"| {columns} |", "|---" * len(columns.split("|")) + "|"]
    return "\n".join(lines + [f"| {' | '.join(row)} |" for row in rows])

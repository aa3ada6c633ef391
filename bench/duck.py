"""DuckDB, in a process of its own: a child's peak memory starts from its parent's, so the parent must stay small.

duck.py run SQL
duck.py compare QUERY DIGEST FOLDER    fails unless the files in FOLDER hold the query's rows, in the query's types.
                                       The file DIGEST spares later calls from running the query
"""

import sys
from pathlib import Path

import duckdb


def digest(rows: str) -> str:
    """The number of rows and the sum of their hashes, which any one row changes, and their order does not."""
    [(count, total)] = duckdb.execute(f"select count(*), sum(hash(hash(*columns(*)))) from ({rows})").fetchall()
    return f"{count} {total}"


def compare(query: str, cached: Path, folder: str) -> None:
    if not cached.exists():
        cached.write_text(digest(query))
    if cached.read_text().startswith("0 "):
        sys.exit("No rows are expected, so nothing would be checked. Ask for more records.")
    columns = {name: kind for name, kind, *_ in duckdb.execute(f"describe {query}").fetchall()}
    duckdb.execute(f"create view found as from read_json('{folder}/*', columns = {columns})")
    if digest("from found") == cached.read_text():
        return
    duckdb.execute(f"create table expected as {query}")
    for fault, rows in ("Missing", "expected except all from found"), ("Wrong", "found except all from expected"):
        if examples := duckdb.execute(f"from {rows} limit 3").fetchall():
            sys.exit(f"{fault} rows, such as {examples}")
    sys.exit(f"The rows are right, but {cached} does not match them. Remove it.")


if __name__ == "__main__":
    duckdb.sql("set enable_progress_bar = false")
    if sys.argv[1] == "run":
        duckdb.sql(sys.argv[2])
    else:
        compare(sys.argv[2], Path(sys.argv[3]), sys.argv[4])

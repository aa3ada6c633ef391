"""DuckDB, in a process of its own: a child's peak memory starts from its parent's, so the parent must stay small.

duck.py run SQL
duck.py compare SQL PART DIGEST FOLDER

`compare` fails unless the files in FOLDER hold the rows of SQL's last statement, in its types, or change events that leave
them. The query PART picks what is compared of the rows `{}`. The file DIGEST spares later calls from running the statement.
"""

import json
import sys
from pathlib import Path

import duckdb


def digest(rows: str) -> str:
    """The number of rows and the sum of their hashes, which any one row changes, and their order does not."""
    [(count, total)] = duckdb.execute(f"select count(*), sum(hash(hash(*columns(*)))) from ({rows})").fetchall()
    return f"{count} {total}"


def written(folder: Path, columns: dict[str, str]) -> str:
    """A query for the rows in the folder."""
    files = [file for file in folder.glob("[!.]*") if file.stat().st_size]
    if not files:
        sys.exit("No rows were written.")
    with files[0].open() as lines:
        if "op" not in json.loads(next(lines)):
            return f"from read_json('{folder}/*', columns = {columns})"
    row = f"struct({', '.join(f'{json.dumps(name)} {kind}' for name, kind in columns.items())})"
    events = f"read_json('{folder}/*', columns = {dict(before=row, after=row)})"
    changes = f"select unnest([after, before]) as fields, unnest([1, -1]) as weight from {events}"
    left = f"select fields, sum(weight)::bigint as copies from ({changes}) where fields is not null group by fields"
    copies = "case when copies < 0 then error('a row is taken back more often than it came') else copies end"
    return f"select fields.* from (select fields, unnest(range({copies})) from ({left}))"


def compare(sql: str, part: str, cached: Path, folder: Path) -> None:
    *tables, query = sql.split(";\n")
    for statement in tables:
        duckdb.execute(statement)
    columns = {name: kind for name, kind, *_ in duckdb.execute(f"describe {query}").fetchall()}
    # The last digits of a mean depend on the order of its additions.
    rounded = ", ".join(f'"{name}"' + f'::float as "{name}"' * (kind == "DOUBLE") for name, kind in columns.items())
    expected, found = (part.format(f"(select {rounded} from ({rows}))") for rows in (query, written(folder, columns)))
    if not cached.exists():
        cached.write_text(digest(expected))
    if cached.read_text().startswith("0 "):
        sys.exit("No rows are expected, so nothing would be checked. Ask for more records.")
    if digest(found) == cached.read_text():
        return
    duckdb.execute(f"create table expected as {expected}; create table found as {found}")
    for fault, rows in ("Missing", "expected except all from found"), ("Wrong", "found except all from expected"):
        if examples := duckdb.execute(f"from {rows} limit 3").fetchall():
            sys.exit(f"{fault} rows, such as {examples}")
    sys.exit(f"The rows are right, but {cached} does not match them. Remove it.")


if __name__ == "__main__":
    duckdb.sql("set enable_progress_bar = false")
    if sys.argv[1] == "run":
        duckdb.sql(sys.argv[2])
    else:
        compare(sys.argv[2], sys.argv[3], Path(sys.argv[4]), Path(sys.argv[5]))

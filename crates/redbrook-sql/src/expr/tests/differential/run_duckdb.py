"""Runs each line of standard input, a JSON string, in DuckDB, and prints its first column as a JSON list."""

import json
import sys

import duckdb

database = duckdb.connect(config={"threads": 1})
for line in sys.stdin.buffer.readlines():
    try:
        print(json.dumps({"Ok": [row[0] and str(row[0]) for row in database.execute(json.loads(line)).fetchall()]}))
    except duckdb.Error as error:
        print(json.dumps({"Err": str(error)}))

"""The data sets, and the rows that their jobs must give. Each has a folder in jobs/, whose data.sql makes its files."""

import os
import re
import string
import subprocess
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
DUCK = [sys.executable, str(HERE / "duck.py")]
CACHE = Path(sys.prefix) / "data"
# What an order has beside its note, as JSON.
ORDER_BYTES = 87


@dataclass(frozen=True)
class DataSet:
    name: str
    records: int
    # For data.sql, beside RECORDS.
    settings: dict[str, int]

    @property
    def folder(self) -> Path:
        return CACHE / "-".join(map(str, [self.name, self.records, *self.settings.values()]))

    def file(self, name: str) -> Path:
        return HERE / "jobs" / self.name / name

    def filled(self, name: str, **values: object) -> str:
        return string.Template(self.file(name).read_text()).substitute(values, DATA=self.folder)

    def prepare(self) -> None:
        """Makes the files if they are not there."""
        sql, made_by = self.filled("data.sql", RECORDS=self.records, **self.settings), self.folder / "made-by.sql"
        if not made_by.exists() or made_by.read_text() != sql:
            self.folder.mkdir(parents=True, exist_ok=True)
            for stale in [made_by, *self.folder.glob("*.digest")]:
                stale.unlink(missing_ok=True)
            subprocess.run([*DUCK, "run", sql], check=True)
            os.sync()
            made_by.write_text(sql)

    def warm(self, job: str) -> None:
        self.read_ahead(" ".join(file.read_text() for file in self.file(job).parent.glob(f"{job}.*")))

    def read_ahead(self, text: str) -> None:
        """Reads the files that a job's text names, so that no engine waits for the disk. The system may drop them again."""
        names = set(re.findall(r"\$\{DATA\}/([\w.-]+)", text))
        subprocess.run(["cat", *names], cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def check(self, job: str, out: Path) -> None:
        self.compare(job, self.filled(f"{job}.duckdb.sql"), out)

    def compare(self, job: str, sql: str, out: Path, part: str = "from {}") -> None:
        """Exits unless the files in `out` hold exactly DuckDB's rows, as far as the query `part` shows them."""
        digest = self.folder / f"{job}-{zlib.crc32(f'{sql} {part}'.encode()):08x}.digest"
        if subprocess.run([*DUCK, "compare", sql, part, digest, out]).returncode:
            sys.exit(f"The rows of {self.name}/{job} did not pass the check.")


def orders(records: int, keys: int, payload: int) -> DataSet:
    return DataSet("orders", records, {"KEYS": keys, "NOTE_BYTES": max(payload - ORDER_BYTES, 1)})


def nexmark(events: int) -> DataSet:
    return DataSet("nexmark", events, {"RATE": 10_000, "HOT": 100, "PAD": 1, "SEED": 1})

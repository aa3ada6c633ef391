"""The job of tumble.yaml, for Bytewax."""
import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import bytewax.operators as op
import bytewax.operators.windowing as windowing
from bytewax.connectors.files import FileSink, FileSource
from bytewax.dataflow import Dataflow

EPOCH = datetime.fromtimestamp(0, UTC)
MINUTE = timedelta(minutes=1)


def row(closed: tuple[str, Any]) -> tuple[str, str]:
    shop, (window, (orders, total)) = closed
    start = EPOCH + window * MINUTE
    bounds = {"window_start": start.isoformat(), "window_end": (start + MINUTE).isoformat()}
    return "", json.dumps({"shop": shop, **bounds, "orders": orders, "total": total})


flow = Dataflow("window")
lines = op.input("read", flow, FileSource(Path(os.environ["DATA"]) / "orders.jsonl"))
paid = op.filter("paid", op.map("parse", lines, json.loads), lambda order: order["amount"] > 0)
totals = windowing.fold_window(
    "sum",
    op.key_on("key", paid, lambda order: order["shop"]),
    windowing.EventClock(
        lambda order: datetime.fromtimestamp(order["ts"] / 1000, UTC),
        timedelta(seconds=5),
        now_getter=lambda: EPOCH,
        to_system_utc=lambda _: None,
    ),
    windowing.TumblingWindower(MINUTE, EPOCH),
    lambda: (0, 0),
    lambda sums, order: (sums[0] + 1, sums[1] + order["amount"]),
    lambda a, b: (a[0] + b[0], a[1] + b[1]),
    ordered=False,
)
op.output("write", op.map("print", totals.down, row), FileSink(Path(os.environ["OUT"]) / "rows.jsonl"))

//! Copies a table out of a snapshot, in the order of its key, so that a later snapshot can give the rest.

use futures_util::TryStreamExt;
use redbrook_core::Result;
use redbrook_core::source::Flow;

use super::Phase;
use super::output::Output;
use super::position::Cursor;
use crate::database::session::{Range, Session, Table};
use crate::database::{Change, Op};

pub(super) async fn copy(
    snapshot: &mut (dyn Session + 'static),
    table: &Table,
    out: &mut Output,
) -> Result<()> {
    let name = &table.listed.name;
    out.enter(Phase::Copying(name.to_string()));
    let source = table.read_now(true);
    let after = out.position.last_key_of(table).map(<[_]>::to_vec);
    if after.is_none() {
        let is_known = out.position.tables.contains_key(name);
        out.position.set(&table.listed, false);
        out.position.cursor = None;
        if is_known {
            tracing::warn!("{name} is copied again from its start, after a change with the op t");
            out.push(Ok(Change::new(Op::Truncate, None, None, source.clone())));
            out.give(Flow::Behind).await;
        }
    }
    let order = if table.can_order_by(&table.key) { &table.key[..] } else { &[] };
    let mut rows = snapshot.rows(table, Range { order, after: after.as_deref(), ..Range::default() }).await?;
    while let Some(row) = rows.try_next().await? {
        out.push(Ok(Change::new(Op::Read, None, Some(row), source.clone())));
        if out.is_full() {
            let last = out.changes.last().and_then(|change| change.row()?.key_texts(order));
            let last = last.filter(|last| !last.is_empty());
            out.position.cursor = last.map(|last| Cursor { name: name.clone(), key: order.to_vec(), last });
            out.give(Flow::Behind).await;
        }
    }
    out.position.set(&table.listed, true);
    out.position.cursor = None;
    out.give(Flow::Behind).await;
    Ok(())
}

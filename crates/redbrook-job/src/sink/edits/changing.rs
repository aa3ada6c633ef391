//! The edits that keep a sink's rows up to date with a result that changes.

use std::sync::Arc;

use redbrook_core::Edit;
use redbrook_core::edit::Action;
use redbrook_flow::{Stream, Update};
use redbrook_sql::lower::unless_retracted;
use redbrook_sql::schema::Type;
use redbrook_sql::value::{self, Fault, Packer, Record, Value};
use smol_str::SmolStr;

use super::{Edits, Row};
use crate::sink::by::key_text;
use crate::sink::changing::{Changes, Changing};

/// A row's target, and its key there. Rows that the server takes for the same have the same place, so one task writes
/// them all, in order.
type Place = (SmolStr, SmolStr);

impl Edits {
    pub(super) fn of_changes(self: &Arc<Self>, changes: Changes, changing: &Changing) -> Stream<Edit<Row>> {
        let mut kept = [&self.identity[..], &self.fields].concat();
        kept.sort();
        kept.dedup();
        let packer = if self.fields.is_empty() { Packer::whole() } else { Packer::of(&kept) };
        let (placing, editing) = (Arc::clone(self), Arc::clone(self));
        let placed = changes.try_flat_map(move |change| {
            let placed =
                placing.place(&change.row).and_then(|at| Ok((at, change.with(packer.pack(&change.row)?))));
            unless_retracted(change.weight, placed)
        });
        placed.latest(&changing.id).try_flat_map(move |update| editing.follow(update))
    }

    /// It rejects the rows that a server would, so that their retractions are dropped too.
    fn place(&self, row: &Record) -> Result<Place, Fault> {
        if let Some(name) = self.key.iter().find(|name| row.get(name).is_null()) {
            return Err(format!("`{name}`, which it is kept under, is missing or null"));
        }
        if let Some(name) = &self.number
            && !Type::of(row.get(name)).is_number()
        {
            return Err(format!("field `{name}`: {}", row.get(name).is_not("a number")));
        }
        let target = self.target.as_ref().map(|target| target.fill(|path| row.get(&path[0]))).transpose()?;
        Ok((target.unwrap_or_default().into(), key_text(self.key.iter().map(|name| row.get(name)))))
    }

    fn follow(&self, update: &Update<value::Row>) -> Result<impl Iterator<Item = Edit<Row>> + use<>, Fault> {
        let unpack = |row: &Option<value::Row>| row.as_ref().map(value::Row::unpack).transpose();
        let (mut before, mut after) = (unpack(&update.before)?, unpack(&update.after)?);
        if let (Some(old), Some(new)) = (&before, &mut after) {
            if self.keeps_other_fields {
                let gone =
                    old.iter().filter(|(name, _)| new.get(name).is_null()).map(|(name, _)| name.clone());
                Vec::from_iter(gone).into_iter().for_each(|name| new.set(name, Value::Null));
            }
            // To a server, `1` and `1.0` can be two keys.
            let is_spelt_alike = |name: &SmolStr| {
                let (old, new) = (old.get(name), new.get(name));
                matches!(old, Value::Int(_) | Value::String(_) if old == new)
                    || old.to_text() == new.to_text()
            };
            if self.key.iter().all(is_spelt_alike) {
                before = None;
            }
        }
        let edit = |row: Option<Record>, action: fn(Row) -> Action<Row>| {
            row.map(Arc::new).map(|row| self.edit(action(Arc::clone(&row)), &row)).transpose()
        };
        Ok(edit(before, Action::Delete)?.into_iter().chain(edit(after, Action::Put)?))
    }
}

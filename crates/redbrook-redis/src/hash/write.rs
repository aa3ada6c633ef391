//! What an edit does to a hash.

use std::borrow::Cow;

use redbrook_client::Command;
use redbrook_core::edit::{Action, JsonRow};
use redbrook_core::{Cause, Edit};

/// A script can pass fewer than 8,000 arguments to `HSET`.
const MOST_FIELDS: usize = 3_900;

#[derive(Default)]
pub(super) struct Write {
    pub(super) key: String,
    empties: bool,
    is_part_of_a_hash: bool,
    /// Names and values, in turn.
    set: Vec<String>,
    delete: Vec<String>,
}

impl Write {
    /// `by` names the key of rows that are fields of a hash. Without it, a row is a whole hash.
    pub(super) fn of(encoded: &[u8], own_key: &str, by: &[String]) -> Result<Self, Cause> {
        let Edit::<JsonRow> { action, target, .. } = serde_json::from_slice(encoded)?;
        let mut write = Self { key: target.unwrap_or_else(|| own_key.into()), ..Self::default() };
        match (&action, by) {
            (Action::Clear, _) | (Action::Delete(_), []) => write.empties = true,
            (Action::Delete(row), _) => write.delete.push(row.key(by)?.into()),
            (Action::Put(row) | Action::Patch(row), []) => {
                write.empties = matches!(action, Action::Put(_));
                write.is_part_of_a_hash = !write.empties;
                write.copy(row)?;
            }
            (Action::Put(row), _) => write.set = vec![row.key(by)?.into(), serde_json::to_string(row)?],
            (Action::Patch(_), _) => {
                return Err("it holds only part of a row, which cannot replace the whole; give each row a hash of its \
                            own, or have the database log whole rows (REPLICA IDENTITY FULL)"
                    .into());
            }
        }
        Ok(write)
    }

    fn copy(&mut self, row: &JsonRow<'_>) -> Result<(), Cause> {
        if row.iter().len() > MOST_FIELDS {
            return Err(format!("it has over {MOST_FIELDS} fields, which is the most for one hash").into());
        }
        for (name, value) in row.iter() {
            match value.is_null() {
                true if self.empties => {}
                true => self.delete.push(name.into()),
                false => self.set.extend([name.into(), value.text().map(Cow::into_owned)?]),
            }
        }
        Ok(())
    }

    /// Adds its arguments of `deliver.lua`.
    pub(super) fn push_args(&self, call: &mut Command) {
        call.push_arg(if self.is_part_of_a_hash { 2 } else { u8::from(self.empties) });
        for list in [&self.set, &self.delete] {
            call.push_arg(list.len());
            list.iter().for_each(|part| call.push_arg(part));
        }
    }
}

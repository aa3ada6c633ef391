use redbrook_core::Result;

use super::{Changes, Field, Table};
use crate::data::Data;

/// One value for a whole task. It belongs to no key, so it is for source stages, whose tasks are never regrouped.
#[derive(Default)]
pub(crate) struct Cell<V> {
    value: V,
    changed: bool,
    stored: bool,
}

impl<V> Cell<V> {
    pub(crate) fn get(&self) -> &V {
        &self.value
    }

    pub(crate) fn get_mut(&mut self) -> &mut V {
        self.changed = true;
        &mut self.value
    }
}

impl<V: Data> Table for Cell<V> {
    fn unsaved(&self) -> usize {
        self.changed.into()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        if std::mem::take(&mut self.changed) {
            self.stored = true;
            changes.set(&(), &(), &self.value)?;
        }
        Ok(())
    }

    fn fields(&self) -> usize {
        self.stored.into()
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        (self.value, self.stored) = (field.value()?, true);
        Ok(())
    }
}

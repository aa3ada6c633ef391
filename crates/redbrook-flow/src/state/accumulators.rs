use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use redbrook_core::Result;

use super::{Changes, Field, Sorted, Table};
use crate::aggregate::{Aggregate, Parts};
use crate::data::{self, Key};

/// An aggregate's accumulator for each key and slot `S`, such as a window.
///
/// One that [grows](Aggregate::parts) is stored as a head, which is rewritten, and pieces, which stay until
/// the whole [is worth rewriting](Aggregate::is_worth_rewriting).
pub(crate) struct Accumulators<K, S, T, A: Aggregate<T>> {
    aggregate: Arc<A>,
    entries: Sorted<K, S, A::Accumulator>,
    /// The pieces that a restore has read so far, to be merged in the order in which they were written.
    pieces: BTreeMap<(K, S, u32), A::Accumulator>,
    records: PhantomData<fn(&T)>,
}

impl<K: Key, S: Key, T, A: Aggregate<T>> Accumulators<K, S, T, A> {
    pub(crate) fn new(aggregate: Arc<A>) -> Self {
        Self { aggregate, entries: Sorted::default(), pieces: BTreeMap::new(), records: PhantomData }
    }

    /// Merges `more` into an accumulator, which is started if there is none.
    #[inline]
    pub(crate) fn merge(&mut self, key: &K, slot: &S, more: &A::Accumulator) {
        self.aggregate.merge(self.entries.get_or_start(key, slot, || self.aggregate.start()), more);
    }
}

impl<K, S, T, A: Aggregate<T>> Deref for Accumulators<K, S, T, A> {
    type Target = Sorted<K, S, A::Accumulator>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl<K, S, T, A: Aggregate<T>> DerefMut for Accumulators<K, S, T, A> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.entries
    }
}

impl<K: Key, S: Key, T, A: Aggregate<T>> Table for Accumulators<K, S, T, A> {
    fn unsaved(&self) -> usize {
        self.entries.unsaved_parts()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.entries.save_parts(
            changes,
            |changes, key, slot, parts| (0..parts).try_for_each(|part| changes.remove(key, &(slot, part))),
            |changes, key, slot, accumulator, mut parts| {
                if parts > 1 && self.aggregate.is_worth_rewriting(accumulator) {
                    (1..std::mem::take(&mut parts))
                        .try_for_each(|part| changes.remove(key, &(slot, part)))?;
                    let old = std::mem::replace(accumulator, self.aggregate.start());
                    self.aggregate.merge(accumulator, &old);
                }
                let Some(Parts { head, growth }) = self.aggregate.parts(accumulator) else {
                    return changes.set(key, &(slot, 0), accumulator).map(|()| parts.max(1));
                };
                changes.set(key, &(slot, 0), &head)?;
                growth.iter().try_for_each(|growth| changes.set(key, &(slot, parts.max(1)), growth))?;
                Ok(parts.max(1) + u32::from(growth.is_some()))
            },
        )
    }

    fn fields(&self) -> usize {
        self.entries.stored_parts()
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        let ((key, (slot, number)), mut accumulator) = (field.name()?, field.value()?);
        if number > 0 {
            self.pieces.insert((key, slot, number), accumulator);
            return Ok(());
        }
        // What has just been loaded is no growth.
        self.aggregate.parts(&mut accumulator);
        self.entries.restore_entry(key, slot, accumulator)
    }

    fn restored(&mut self) -> Result<()> {
        for ((key, slot, _), piece) in std::mem::take(&mut self.pieces) {
            let head = self.entries.restore_part(&key, &slot);
            let head = head.ok_or_else(|| data::unreadable("a piece has no head"))?;
            self.aggregate.merge(head, &piece);
            self.aggregate.parts(head);
        }
        Ok(())
    }
}

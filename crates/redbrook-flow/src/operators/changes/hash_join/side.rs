//! The rows of one input, each with the number of its partners.

use std::hash::Hash;

use redbrook_core::Result;

use crate::Weighted;
use crate::data::{self, Data, Key};
use crate::state::{Bag, Lists, Sorted, Table};

pub(super) enum Side<K, T> {
    /// A row is stored once, with the partners that it had when it came. `recounted` has, by their places, the rows that
    /// now have another number.
    Appends {
        rows: Box<Lists<K, T, i64>>,
        recounted: Sorted<K, u64, i64>,
    },
    Changes(Bag<K, T, i64>),
}

impl<K: Key, T: Data + Clone + Eq + Hash> Side<K, T> {
    pub(super) fn new(has_weights: bool) -> Self {
        match has_weights {
            true => Self::Changes(Bag::default()),
            false => Self::Appends { rows: Box::default(), recounted: Sorted::default() },
        }
    }

    /// The retraction of a row that was not kept does nothing.
    #[inline]
    pub(super) fn update(&mut self, key: &K, change: &Weighted<T>, partners: i64) -> Result<()> {
        match self {
            Self::Appends { rows, .. } => return rows.push(key, &change.row, partners),
            Self::Changes(rows) => match rows.find(key, &change.row) {
                Some((id, copies, _)) => rows.set_weight(id, (copies + change.weight).max(0)),
                None if change.weight > 0 => _ = rows.add(key.clone(), change.clone(), partners),
                None => {}
            },
        }
        Ok(())
    }

    /// What a change would do to the set of its rows: add one, take one back, or nothing.
    pub(super) fn distinct(&self, key: &K, change: &Weighted<T>) -> Option<Weighted<T>> {
        let copies = match self {
            Self::Appends { .. } => 0,
            Self::Changes(rows) => rows.find(key, &change.row).map_or(0, |(_, copies, _)| copies),
        };
        let weight = i64::from(copies + change.weight > 0) - i64::from(copies > 0);
        (weight != 0).then(|| Weighted { row: change.row.clone(), weight })
    }

    /// Shows `visit` a key's rows with their copies and their partners, from the place `from` on, for as long as it asks
    /// for more. Gives the place of the next row, if one is left.
    #[inline]
    pub(super) fn scan(
        &mut self,
        key: &K,
        from: u64,
        mut visit: impl FnMut(&T, i64, &mut i64) -> Result<bool>,
    ) -> Result<Option<u64>> {
        match self {
            Self::Appends { rows, recounted } => rows.scan(key, from, |place, row, at_first| {
                let latest = if recounted.is_empty() { None } else { recounted.get(key, &place).copied() };
                let mut partners = latest.unwrap_or(at_first);
                let goes_on = visit(row, 1, &mut partners)?;
                match partners {
                    _ if partners == latest.unwrap_or(at_first) => None,
                    _ if partners == at_first => recounted.remove(key, &place),
                    _ => recounted.insert(key.clone(), place, partners),
                };
                Ok(goes_on)
            }),
            Self::Changes(rows) => {
                let Some(mut held) = rows.of(key, from) else { return Ok(None) };
                let (mut recounted, mut goes_on) = (Vec::new(), true);
                while goes_on && let Some((id, &(Weighted { ref row, weight }, before))) = held.next() {
                    let mut partners = before;
                    goes_on = visit(row, weight, &mut partners)?;
                    recounted.extend((partners != before).then_some((id, partners)));
                }
                let next = held.next().map(|(id, _)| id.number);
                drop(held);
                recounted.into_iter().for_each(|(id, partners)| rows.set_note(id, partners));
                Ok(next)
            }
        }
    }

    #[inline]
    pub(super) fn prefetch_ahead<'k>(&self, left: usize, keys: impl Iterator<Item = &'k K>) {
        match self {
            Self::Appends { rows, .. } => rows.prefetch_ahead(left, keys),
            Self::Changes(rows) => rows.prefetch_ahead(left, keys),
        }
    }

    /// The bytes of its largest row. It may look at them all.
    pub(super) fn largest(&self) -> usize {
        match self {
            Self::Appends { rows, .. } => rows.largest(),
            Self::Changes(rows) => rows.iter().map(|(_, (held, _))| data::size_of(held)).max().unwrap_or(0),
        }
    }

    /// Removes a turn's worth of rows. Says whether none is left.
    pub(super) fn clear_some(&mut self) -> bool {
        match self {
            Self::Appends { rows, recounted } => recounted.clear_some() && rows.clear_some(),
            Self::Changes(rows) => rows.clear_some(),
        }
    }

    pub(super) fn add_tables_to<'a>(&'a mut self, tables: &mut Vec<&'a mut dyn Table>) {
        match self {
            Self::Appends { rows, recounted } => tables.extend([&mut **rows as &mut dyn Table, recounted]),
            Self::Changes(rows) => tables.push(rows),
        }
    }
}

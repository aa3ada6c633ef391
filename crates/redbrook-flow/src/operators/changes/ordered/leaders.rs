//! The first few rows of each of many keys, over an input that only appends. A key's rows are one short list, stored whole.

use std::fmt;

use redbrook_core::Result;
use serde::de::Visitor;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::{Ranking, Top, UNSTAMPED, has_ended, note_input};
use crate::data::{self, Key};
use crate::event::Event;
use crate::operators::contract::{Operator, Quota, Scale, Turn};
use crate::state::{KeyId, Ordered, Queue, Sorted, Table};
use crate::weighted::Weighted;

/// With more places than this, rewriting a list for each change would cost more than its size saves.
const MOST_PLACES: usize = 32;
/// How many rows the lists that have changed may have before their differences are sent.
const MOST_UNSENT: usize = 1 << 16;

type List<T> = SmallVec<[T; 1]>;
type Changes<R> = Vec<Event<Weighted<(R, Option<usize>)>>>;

pub(crate) struct Leaders<T> {
    top: Top,
    lists: Sorted<ShortKey, (), Leading<T>>,
    /// The lists that have changed since their differences were last sent, as they were then.
    before: Vec<(KeyId, List<T>)>,
    /// What is left for them, if there are any.
    quota: Option<Quota>,
    /// The rows that came when it was spent.
    waiting: Queue<(ShortKey, T)>,
    scale: Scale,
}

struct Leading<T> {
    rows: List<T>,
    is_changed: bool,
}

impl Top {
    pub(crate) fn suits_leaders(&self) -> bool {
        self.ranking == Ranking::RowNumber && self.last <= MOST_PLACES
    }
}

impl<T: Ordered> Leaders<T> {
    pub(crate) fn new(top: Top) -> Self {
        let (lists, before, quota, scale) = Default::default();
        Self { top, lists, before, quota, waiting: Queue::by_arrival(), scale }
    }

    #[inline]
    fn add(&mut self, (key, row): (ShortKey, T), quota: &mut Quota) {
        quota.spend(0);
        let Some(id) = self.lists.find(&key) else {
            let id = self.lists.add(None, key, (), Leading { rows: List::from_buf([row]), is_changed: true });
            return self.before.push((id, List::new()));
        };
        let place = self.rows(id).partition_point(|own| *own <= row);
        if place < self.top.last
            && let Some(Leading { rows, is_changed }) = self.lists.get_mut_at(id, &())
        {
            if !std::mem::replace(is_changed, true) {
                rows.iter().for_each(|own| quota.spend(self.scale.weigh(own)));
                self.before.push((id, rows.clone()));
            }
            rows.truncate(self.top.last - 1);
            rows.insert(place, row);
        }
    }

    #[inline]
    fn rows(&self, id: KeyId) -> &[T] {
        self.lists.at(id).and_then(|(_, only)| only.get(&())).map_or(&[], |leading| &leading.rows)
    }

    fn differences(&mut self) -> Changes<T::Row> {
        let mut changes = Vec::with_capacity(self.before.len());
        for (id, before) in self.before.drain(..) {
            if let Some(Leading { rows, is_changed }) = self.lists.get_mut_at(id, &()) {
                *is_changed = false;
                rows.shrink_to_fit();
                let [old, new] = [&before, &*rows].map(|list| list.get(self.top.skip..).unwrap_or_default());
                subtract(&self.top, old, new, -1, &mut changes);
                subtract(&self.top, new, old, 1, &mut changes);
            }
        }
        changes
    }
}

/// Gives `weight` to each of the results in `rows` that is not among those in `others`.
#[inline]
fn subtract<T: Ordered>(top: &Top, rows: &[T], others: &[T], weight: i64, changes: &mut Changes<T::Row>) {
    let mut unmatched = others.iter().peekable();
    for (index, row) in rows.iter().enumerate() {
        let is_shared = if top.has_places {
            others.get(index) == Some(row)
        } else {
            while unmatched.next_if(|other| *other < row).is_some() {}
            unmatched.next_if_eq(&row).is_some()
        };
        if !is_shared {
            let row = (row.row().clone(), top.has_places.then_some(top.skip + index + 1));
            changes.push(Event::made(UNSTAMPED, Weighted { row, weight }));
        }
    }
}

impl<T: Ordered> Operator for Leaders<T> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        note_input(&mut self.scale, turn);
        let mut quota = self.quota.take().unwrap_or_else(|| Quota::new(turn, MOST_UNSENT));
        let mut arrived = turn.take::<(ShortKey, T)>(0).into_iter();
        while !quota.is_spent()
            && let Some(event) =
                self.lists.next_of(&mut arrived, |it| &it.value.0).or_else(|| self.waiting.pop_if(|_| true))
        {
            self.add(event.value, &mut quota);
        }
        for event in arrived {
            self.waiting.push(event);
        }
        if quota.is_spent() || turn.task.is_committing || has_ended(turn) {
            let changes = self.differences();
            turn.emit(0, changes);
        } else {
            self.quota = Some(quota);
        }
        if self.waiting.first().is_some() || (has_ended(turn) && !self.lists.clear_some()) {
            turn.unfinished(turn.watermark);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.lists, &mut self.waiting]
    }

    fn restored(&mut self) -> Result<()> {
        let lists = self.lists.iter().filter_map(|(.., only)| only.get(&()));
        lists.flat_map(|leading| &leading.rows).for_each(|row| self.scale.note(row));
        self.waiting.iter().for_each(|(_, event)| self.scale.note(&event.value));
        Ok(())
    }
}

impl<T: Serialize> Serialize for Leading<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.rows.as_slice().serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Leading<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut rows = List::from_vec(Vec::deserialize(deserializer)?);
        rows.shrink_to_fit();
        Ok(Self { rows, is_changed: false })
    }
}

/// A key as its encoded bytes. One of several values then needs no allocation, and no second cache miss.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ShortKey(SmallVec<[u8; 16]>);

impl ShortKey {
    #[inline]
    pub(crate) fn of(key: &impl Key, scratch: &mut Vec<u8>) -> Result<Self> {
        scratch.clear();
        data::append(key, scratch).map(|()| Self(SmallVec::from_slice(scratch)))
    }
}

impl Serialize for ShortKey {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for ShortKey {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(BytesVisitor)
    }
}

struct BytesVisitor;

impl Visitor<'_> for BytesVisitor {
    type Value = ShortKey;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an encoded key")
    }

    #[inline]
    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<ShortKey, E> {
        Ok(ShortKey(SmallVec::from_slice(bytes)))
    }
}

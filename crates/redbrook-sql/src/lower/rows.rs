//! What passes from one node to the next, and the steps that treat appends and changes alike.
//!
//! A row that a step rejects never reaches the next. Its retraction fails in the same way, and is dropped.

use redbrook_flow::{Stream, Weighted};
use serde::Serialize;

use super::Id;
use crate::value::{Fault, Record};

#[derive(Clone)]
pub enum Rows {
    Appends(Stream<Record>),
    Changes(Stream<Weighted<Record>>),
}

impl Rows {
    /// For a node whose input the plan has checked.
    pub(super) fn appends(self) -> Stream<Record> {
        let Self::Appends(records) = self else { unreachable!("the plan gives this node no changes") };
        records
    }

    pub(super) fn changes(self) -> Stream<Weighted<Record>> {
        match self {
            Self::Appends(records) => records.map(Weighted::added),
            Self::Changes(changes) => changes,
        }
    }

    pub(super) fn without_event_time(self) -> Self {
        match self {
            Self::Appends(records) => Self::Appends(records.without_event_time()),
            Self::Changes(changes) => Self::Changes(changes.without_event_time()),
        }
    }

    pub(super) fn named(self, id: Id) -> Self {
        match self {
            Self::Appends(records) => Self::Appends(id.name(records)),
            Self::Changes(changes) => Self::Changes(id.name(changes)),
        }
    }

    /// Changes, drops or rejects each row, as a step of this kind.
    pub(super) fn retain(
        self,
        kind: &'static str,
        keep: impl Fn(&mut Record) -> Result<bool, Fault> + Send + Sync + 'static,
    ) -> Self {
        match self {
            Self::Appends(records) => Self::Appends(records.try_retain(kind, keep)),
            Self::Changes(changes) => Self::Changes(changes.try_retain(kind, move |change| {
                unless_retracted(change.weight, keep(&mut change.row)).map(Option::unwrap_or_default)
            })),
        }
    }

    /// Replaces each row with any number of others.
    pub(super) fn explode<I>(self, f: impl Fn(&Record) -> Result<I, Fault> + Send + Sync + 'static) -> Self
    where
        I: Iterator<Item = Record> + Send + 'static,
    {
        match self {
            Self::Appends(records) => Self::Appends(records.explode(f)),
            Self::Changes(changes) => Self::Changes(changes.explode(move |&Weighted { ref row, weight }| {
                let rows = unless_retracted(weight, f(row))?.into_iter().flatten();
                Ok::<_, Fault>(rows.map(move |row| Weighted { row, weight }))
            })),
        }
    }

    /// What a keyed step takes of each row and its weight, if anything. An append has the weight 1.
    pub(super) fn sift<T: Send + 'static>(
        self,
        f: impl Fn(&Record, i64) -> Result<Option<T>, Fault> + Send + Sync + 'static,
    ) -> Stream<T> {
        let sifted = match self {
            Self::Appends(records) => records.try_flat_map(move |record| f(record, 1)),
            Self::Changes(changes) => changes.try_flat_map(move |&Weighted { ref row, weight }| {
                unless_retracted(weight, f(row, weight)).map(Option::flatten)
            }),
        };
        sifted.numbered_as("filter")
    }

    /// What a keyed step takes of each row. An append has the weight 1.
    pub(super) fn weigh<T: Serialize + Send + 'static>(
        self,
        f: impl Fn(&Record) -> Result<T, Fault> + Send + Sync + 'static,
    ) -> Stream<Weighted<T>> {
        match self {
            Self::Appends(records) => records.try_map(move |record| f(record).map(Weighted::added)),
            Self::Changes(changes) => changes.try_flat_map(move |change| {
                unless_retracted(change.weight, f(&change.row)).map(|it| it.map(|it| change.with(it)))
            }),
        }
    }
}

/// Turns the fault of a retraction into nothing.
#[inline]
pub fn unless_retracted<T>(weight: i64, outcome: Result<T, Fault>) -> Result<Option<T>, Fault> {
    outcome.map(Some).or_else(|fault| if weight < 0 { Ok(None) } else { Err(fault) })
}

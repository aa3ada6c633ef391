//! Takes changes to one side's rows of a key past the other side's.

use std::hash::Hash;

use redbrook_core::Result;
use serde::{Deserialize, Serialize};

use super::results::Results;
use super::side::Side;
use super::{LEFT, RIGHT};
use crate::Weighted;
use crate::data::{Data, Key};
use crate::event::Stamp;

/// Each row of the other side meets all the changes in one turn, so it never shows half of an update.
pub(super) struct Probe<'a, K, T> {
    pub side: usize,
    pub key: &'a K,
    /// No two are of the same row.
    pub changes: &'a [(Stamp, Weighted<T>)],
}

/// How far a probe has come. Nothing else happens to its key until it is done.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The place of the next row of the other side.
    pub next: u64,
    /// For each change, the partners that it has met.
    pub partners: Vec<i64>,
}

pub(super) struct Sides<K, T> {
    pub held: [Side<K, T>; 2],
    /// Whether a side's rows may yet be probed.
    pub is_needed: [bool; 2],
}

impl<K: Key, T: Data + Clone + Eq + Hash> Sides<K, T> {
    /// Goes on with a probe, and says whether it is done.
    #[inline]
    pub(super) fn probe<O: Send + 'static>(
        &mut self,
        Probe { side, key, changes }: &Probe<'_, K, T>,
        progress: &mut Progress,
        results: &mut Results<'_, '_, T, O>,
    ) -> Result<bool> {
        let (side, rules) = (*side, results.rules);
        progress.partners.resize(changes.len(), 0);
        let is_done = if rules.kind.is_distinct(side) {
            let distinct = |(stamp, change): &(_, _)| Some((*stamp, self.held[side].distinct(key, change)?));
            let changes = &Vec::from_iter(changes.iter().filter_map(distinct));
            self.meet(&Probe { side, key, changes }, progress, results)?
        } else {
            self.meet(&Probe { side, key, changes }, progress, results)?
        };
        if !is_done {
            return Ok(false);
        }
        for ((stamp, change), &partners) in changes.iter().zip(&progress.partners) {
            results.alone(side, *stamp, change.with(&change.row), partners > 0)?;
            // A row that has a partner for good need not be kept, but one that came before its partner has been.
            let is_settled = partners > 0 && !rules.kind.gives_pairs() && !rules.changes[RIGHT];
            if self.is_needed[side] && !(side == LEFT && is_settled && change.weight > 0) {
                let counted = if rules.kind.counts_partners(side) { partners } else { 0 };
                self.held[side].update(key, change, counted)?;
            }
        }
        Ok(true)
    }

    #[inline]
    fn meet<O: Send + 'static>(
        &mut self,
        &Probe { side, key, changes }: &Probe<'_, K, T>,
        Progress { next, partners }: &mut Progress,
        results: &mut Results<'_, '_, T, O>,
    ) -> Result<bool> {
        let Some(&(stamp, _)) = changes.first() else { return Ok(true) };
        let (other, kind) = (1 - side, results.rules.kind);
        let (is_distinct, counts_partners) = (kind.is_distinct(other), kind.counts_partners(other));
        let stopped_at = self.held[other].scan(key, *next, |row, copies, their_partners| {
            let was_matched = *their_partners > 0;
            for (change, partners) in changes.iter().zip(&mut *partners) {
                if results.offer(side, change, (row, copies))? {
                    *partners += if is_distinct { 1 } else { copies };
                    *their_partners += if counts_partners { change.1.weight } else { 0 };
                }
            }
            if was_matched != (*their_partners > 0) {
                results.alone(other, stamp, Weighted { row, weight: -copies }, was_matched)?;
                results.alone(other, stamp, Weighted { row, weight: copies }, !was_matched)?;
            }
            Ok(results.may_go_on())
        })?;
        *next = stopped_at.unwrap_or(0);
        Ok(stopped_at.is_none())
    }
}

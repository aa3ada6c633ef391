//! The half of a session window that runs before the shuffle: it joins each key's records for as long as they touch.

use std::sync::Arc;
use std::time::Duration;

use redbrook_core::{Result, Timestamp};
use serde::Serialize;

use super::Session;
use crate::aggregate::Aggregate;
use crate::data::Key;
use crate::event::Event;
use crate::operators::combine::{Allowance, Group, Held, MOST_HELD};
use crate::operators::contract::{Operator, Turn};
use crate::operators::window::Span;
use crate::operators::window::windows::{Assigner, Cut, assign};

/// A split that wakes can send records that it does not know to be late. For so long each goes alone, so that a late one
/// takes no other with it to the dead letters.
const WAKING: Duration = Duration::from_secs(1);

/// Needs no stored state: it lets go of everything before each commit.
pub(crate) struct Combine<K, T, A: Aggregate<T>> {
    cut: Cut,
    /// For sessions in which each record has a gap of its own.
    assigner: Option<Arc<dyn Assigner<T>>>,
    key: Arc<dyn Fn(&T) -> K + Send + Sync>,
    aggregate: Arc<A>,
    /// Each key's latest part.
    held: Held<K, (), (Span, A::Accumulator)>,
    records: usize,
    allowance: Allowance,
    was_idle: bool,
    waking_until: Timestamp,
}

impl<K, T, A: Aggregate<T>> Combine<K, T, A> {
    pub(crate) fn new(
        cut: Cut,
        assigner: Option<Arc<dyn Assigner<T>>>,
        key: Arc<dyn Fn(&T) -> K + Send + Sync>,
        aggregate: Arc<A>,
    ) -> Self {
        let allowance = Allowance::new(aggregate.parts(&mut aggregate.start()).is_some());
        let (was_idle, waking_until) = (false, Timestamp::MIN);
        Self {
            cut,
            assigner,
            key,
            aggregate,
            held: Held::default(),
            records: 0,
            allowance,
            was_idle,
            waking_until,
        }
    }
}

impl<K: Key, T: Serialize + 'static, A: Aggregate<T>> Operator for Combine<K, T, A> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        if std::mem::replace(&mut self.was_idle, turn.inputs[0].frontier.idle) {
            self.waking_until = turn.task.now + WAKING;
        }
        let (events, is_waking) = (turn.take::<T>(0), turn.task.now < self.waking_until);
        let mut wanted = Vec::with_capacity(events.len());
        for event @ Event { stamp, value, .. } in &events {
            let span = match (&self.cut, &self.assigner) {
                (Cut::Sessions(Some(gap)), _) => Some(Span(stamp.time, stamp.time + *gap)),
                (_, assigner) => {
                    match assigner.as_deref().map(|gap| assign(gap, value, stamp.time)).transpose() {
                        Ok(spans) => spans.and_then(|mut spans| spans.pop()),
                        Err(cause) => turn.reject(*stamp, value, cause).map(|()| None)?,
                    }
                }
            };
            wanted.extend(span.map(|span| (self.held.id((self.key)(value), ()), span, event)));
        }
        self.held.warm(wanted.iter().map(|(id, ..)| id));

        let mut parts = Vec::<Event<(K, Session<A::Accumulator>)>>::new();
        for (id, span, Event { stamp, value, .. }) in wanted {
            let place = self.held.place_of(id, *stamp, || (span, self.aggregate.start()));
            let Group { key, records, accumulator: part, first, .. } = self.held.at(place);
            if !part.0.touches(span) || (is_waking && *records > 0) {
                let (earlier, accumulator) = std::mem::replace(part, (span, self.aggregate.start()));
                let whole = (earlier, std::mem::take(records), accumulator);
                parts.push(Event::made(std::mem::replace(first, *stamp), (key.clone(), whole)));
            }
            (part.0, *records) = (part.0.with(span), *records + 1);
            self.aggregate.add(&mut part.1, value, *stamp);
        }
        self.records += events.len();

        let is_full =
            self.allowance.is_spent(self.records, self.held.accumulators()) || self.held.len() >= MOST_HELD;
        if is_full || turn.task.is_committing || turn.requests.frontier.has_ended() {
            self.records = 0;
            parts.extend(self.held.drain().map(
                |Group { key, records, accumulator: (span, accumulator), first, .. }| {
                    Event::made(first, (key, (span, records, accumulator)))
                },
            ));
        }
        turn.emit(0, parts);
        Ok(())
    }
}

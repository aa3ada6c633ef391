//! The half of a grouping that runs before the shuffle. A hot key then costs the next stage one accumulator a commit.

use std::sync::Arc;

use redbrook_core::Result;

use super::{Counted, Counting, GroupBy};
use crate::Weighted;
use crate::aggregate::Aggregate;
use crate::event::Event;
use crate::operators::combine::Combiner;
use crate::operators::contract::{Operator, Turn};

pub(crate) struct Combine<T, G: GroupBy<T>> {
    rules: Arc<Counting<G>>,
    combiner: Combiner<G::Key, (), Counted<G::Accumulator>>,
}

impl<T, G: GroupBy<T>> Combine<T, G> {
    pub(crate) fn new(rules: Arc<Counting<G>>) -> Self {
        Self { combiner: Combiner::new(&*rules), rules }
    }
}

impl<T: 'static, G: GroupBy<T>> Operator for Combine<T, G> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let (events, rules) = (turn.take::<Weighted<T>>(0), &*self.rules);
        let key = |event: &Event<Weighted<T>>| rules.0.key(&event.value.row);
        let mut partials = Vec::new();
        if self.combiner.passes(events.len()) {
            partials.extend(events.iter().map(|event| {
                let mut partial = rules.start();
                rules.add(&mut partial, &event.value, event.stamp);
                Event::made(event.stamp, (key(event), partial))
            }));
        } else {
            let records = events.iter().map(|event| (self.combiner.id(key(event), ()), event)).collect();
            self.combiner.add(rules, records);
        }
        if let Some(due) = self.combiner.take_due(turn) {
            partials.extend(due.map(|group| Event::made(group.first, (group.key, group.accumulator))));
        }
        turn.emit(0, partials);
        Ok(())
    }
}

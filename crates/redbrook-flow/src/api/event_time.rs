use std::sync::Arc;
use std::time::Duration;

use redbrook_core::{Cause, Timestamp};
use serde::Serialize;

use super::stream::Stream;
use crate::event::Event;
use crate::graph::{Node, Role};
use crate::operators::event_time::{Assign, EventTime, Watermarks};

impl<T: Serialize + Send + 'static> Stream<T> {
    /// Gives each record its event time. One that lags more than `max_delay` behind the newest of its split may
    /// be late. This comes before the first keyed step.
    pub fn event_time(
        self,
        time_of: impl Fn(&T) -> Timestamp + Send + Sync + 'static,
        max_delay: Duration,
    ) -> Self {
        self.event_time_with(EventTime::new(time_of).max_delay(max_delay))
    }

    /// Like [`event_time`](Self::event_time), with every option.
    pub fn event_time_with<W: Watermarks<T>>(self, rules: EventTime<T, W>) -> Self {
        if self.is_timed() || self.graph.lock().follows_exchange(self.outlet.node) {
            self.refuse(
                "event times are given twice, or after a keyed step; give them once, next to the source",
            );
        }
        if rules.idle_after.is_zero() {
            self.refuse("idle_after is 0; it must be above zero");
        }
        if let (None, Some(source)) = (&rules.time_of, self.source_without_message_times()) {
            self.refuse(format!("{source} has no message times; take the event time from a field"));
        }
        let (max_delay, rules) = (rules.max_delay, Arc::new(rules));
        let node = Node::new("event_time", move || Assign::new(rules.clone()));
        self.then(Node { max_delay, ..node }).timed(true)
    }

    fn source_without_message_times(&self) -> Option<String> {
        let graph = self.graph.lock();
        let mut behind = vec![self.outlet.node];
        while let Some(node) = behind.pop().map(|node| &graph.nodes[node]) {
            match &node.role {
                Role::Source(source) if !source.has_message_times() => return Some(node.detail.clone()),
                _ => behind.extend(node.inputs.iter().map(|input| input.node)),
            }
        }
        None
    }
}

impl<T: Serialize + Send + 'static> Stream<T> {
    /// The same records, for steps that take them as they come.
    #[doc(hidden)]
    pub fn without_event_time(self) -> Self {
        if !self.is_timed() {
            return self;
        }
        let node = Node::stateless("untimed", |turn| {
            turn.outputs[0] = turn.inputs[0].records.take();
            // Passing the watermark on would only cost commits.
            turn.hold(Timestamp::MIN);
            Ok(())
        });
        self.then::<T>(node.assists()).timed(false)
    }

    /// Moves each record's event time on to what `time_of` gives, if that is later. An error rejects the record.
    #[doc(hidden)]
    pub fn postpone<E: Into<Cause>>(
        self,
        time_of: impl Fn(&T) -> Result<Timestamp, E> + Send + Sync + 'static,
    ) -> Self {
        self.then_each_turn("update", move |turn| {
            turn.pass_on(|Event { stamp, value, .. }: &mut Event<T>| {
                stamp.time = time_of(value).map_err(Into::into)?.max(stamp.time);
                Ok(true)
            })
        })
    }
}

//! Takes late records out before the shuffle, while it is still known where they came from.

use redbrook_core::Timestamp;
use serde::Serialize;

use super::stream::Stream;
use crate::event::Event;
use crate::graph::Node;

/// What a job's author wants done with a step's late records, instead of sending them to the dead letters.
pub(crate) type LateRoute<T> = Option<Box<dyn FnOnce(Stream<T>) + Send>>;

impl<T: Serialize + Send + 'static> Stream<T> {
    /// The records for which `is_late(time, watermark)` is false. It is asked only when the time is below the
    /// watermark.
    pub(crate) fn without_late(
        self,
        route: LateRoute<T>,
        is_late: impl Fn(Timestamp, Timestamp) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.without_late_by(route, move |_, time, watermark| is_late(time, watermark))
    }

    /// Like `without_late`, for a rule that also looks at the record.
    pub(crate) fn without_late_by(
        self,
        route: LateRoute<T>,
        is_late: impl Fn(&T, Timestamp, Timestamp) -> bool + Send + Sync + 'static,
    ) -> Self {
        let routed = route.is_some();
        let node = Node::stateless("on_time", move |turn| {
            let mut events = turn.take::<T>(0);
            let is_late = |Event { stamp, watermark, value }: &mut Event<T>| {
                stamp.time < *watermark && is_late(value, stamp.time, *watermark)
            };
            let late: Vec<_> = events.extract_if(.., is_late).collect();
            turn.emit(0, events);
            if routed {
                turn.task.counts.late += late.len() as u64;
                turn.emit(1, late);
                return Ok(());
            }
            late.iter().try_for_each(|event| turn.late(event.stamp, &event.value, event.watermark))
        });
        let on_time: Self = self.then(node.assists().outputs(2));
        if let Some(route) = route {
            route(on_time.side(1).timed(false));
        }
        on_time
    }
}

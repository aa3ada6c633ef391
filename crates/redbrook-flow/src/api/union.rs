use super::stream::Stream;
use crate::event::Stamp;
use crate::graph::Node;

impl<T: Send + 'static> Stream<T> {
    /// The records of both streams. Either both have event times, or neither has.
    pub fn union(self, other: Self) -> Self {
        if self.is_timed() != other.is_timed() {
            self.refuse(
                "only one side of a union has event times; call `event_time` on both, or after the union",
            );
        }
        let union = Node::stateless("union", |turn| {
            let (mut events, mut others) = (turn.take::<T>(0), turn.take(1));
            let rejoins_a_fork = !events.is_empty() && !others.is_empty();
            events.append(&mut others);
            if rejoins_a_fork {
                // One branch after the other would make the order depend on the size of the batch.
                events.sort_by_key(|event| match event.stamp {
                    Stamp { split: Stamp::NO_SPLIT, time, position } => (Some(time), 0, position),
                    Stamp { split, position, .. } => (None, split, position),
                });
            }
            turn.emit(0, events);
            Ok(())
        });
        self.then_with(other, union)
    }
}

//! Your own logic for each key, with state, timers and side outputs.
//!
//! ```
//! use redbrook_flow::process::Declarations;
//! use redbrook_flow::{Collect, Items, Job, MemoryStore};
//!
//! # #[tokio::main] async fn main() -> redbrook_core::Result<()> {
//! let mut declare = Declarations::new();
//! let record = declare.value::<u32>("record");
//!
//! let (job, records) = (Job::new("records"), Collect::new());
//! job.read(Items::new([('a', 3), ('a', 2), ('b', 1), ('a', 5)]))
//!     .key_by(|(player, _)| *player)
//!     .process(declare)
//!     .each(move |&(player, score), cx| {
//!         if record.get(cx) < Some(score) {
//!             record.set(cx, &score);
//!             cx.emit((player, score));
//!         }
//!         Ok(())
//!     })
//!     .write(records.clone());
//! job.run(MemoryStore::new()).await?;
//!
//! assert_eq!(records.sorted(), [('a', 3), ('a', 5), ('b', 1)]);
//! # Ok(()) }
//! ```

mod declarations;

use std::sync::Arc;

use redbrook_core::Cause;

pub use self::declarations::Declarations;
use super::late::LateRoute;
use super::stream::{KeyedStream, Stream};
use crate::data::{Data, Key};
use crate::graph::Node;
use crate::operators::process::operator::{Process, Setup};
use crate::operators::process::processor::{Closures, no_timers};
pub use crate::operators::process::{
    Context, HotKeys, ListState, MapState, OnHotKey, Processor, SetState, SideOutput, Timer, ValueState,
};

/// A keyed stream with its state declared, waiting for its function.
#[must_use = "a process does nothing until it is given a function"]
pub struct ProcessStream<K, T> {
    keyed: KeyedStream<K, T>,
    declarations: Declarations,
    hot_keys: HotKeys,
    in_time_order: bool,
    late: LateRoute<T>,
}

impl<K: Key, T: Data> KeyedStream<K, T> {
    /// Starts a step that runs your function on each record, with the declared state of the record's key.
    pub fn process(self, declarations: Declarations) -> ProcessStream<K, T> {
        ProcessStream {
            keyed: self,
            declarations,
            hot_keys: HotKeys::new(),
            in_time_order: false,
            late: None,
        }
    }
}

impl<K: Key, T: Data> ProcessStream<K, T> {
    /// Keeps each record until the watermark has passed it, so that a key's records and timers come in the order
    /// of event time, whichever splits they are from. A record whose time is below the watermark is then late.
    ///
    /// Otherwise records come as they arrive, and none is late.
    pub fn in_time_order(self) -> Self {
        Self { in_time_order: true, ..self }
    }

    /// With [`in_time_order`](Self::in_time_order): hands late records to `route` as a stream, instead of sending
    /// them to the dead letters.
    pub fn late_records(self, route: impl FnOnce(Stream<T>) + Send + 'static) -> Self {
        Self { late: Some(Box::new(route)), ..self }
    }

    /// Watches for keys that get too many records, or hold too much.
    pub fn hot_keys(self, hot_keys: HotKeys) -> Self {
        Self { hot_keys, ..self }
    }

    /// Runs a closure as [`Processor::on_record`].
    pub fn each<U: Send + 'static>(
        self,
        on_record: impl Fn(&T, &mut Context<'_, K, U>) -> Result<(), Cause> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.each_with_timers(on_record, no_timers)
    }

    /// Runs two closures as [`Processor::on_record`] and [`Processor::on_timer`].
    pub fn each_with_timers<U: Send + 'static>(
        self,
        on_record: impl Fn(&T, &mut Context<'_, K, U>) -> Result<(), Cause> + Send + Sync + 'static,
        on_timer: impl Fn(Timer, &mut Context<'_, K, U>) -> Result<(), Cause> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.apply(Closures::new(on_record, on_timer))
    }

    /// Runs a [`Processor`], and gives what it emits.
    pub fn apply<P: Processor<K, T>>(self, processor: P) -> Stream<P::Output> {
        let Self { keyed: KeyedStream { mut stream, key }, declarations, hot_keys, in_time_order, late } =
            self;
        if let Err(mistake) = hot_keys.check() {
            stream.refuse(mistake);
        }
        let (schema, routes) = declarations.finish(&stream, in_time_order);
        if in_time_order {
            stream.require_event_time("a process in time order");
            stream = stream.without_late(late, |_, _| true);
        } else if late.is_some() {
            stream.refuse("a process has `late_records`, but none is late unless it is `in_time_order`");
        }
        let setup = Arc::new(Setup { processor, schema, hot_keys, in_time_order });
        let process = Node::new("process", move || Process::<K, T, P>::new(setup.clone()))
            .detail(if in_time_order { "in time order" } else { "" })
            .outputs(1 + routes.len());
        let results: Stream<P::Output> = KeyedStream { stream, key }.shuffled().then(process);
        (1..).zip(routes).for_each(|(port, route)| route(results.side(port)));
        results
    }
}

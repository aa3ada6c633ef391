//! Picks a window's operators, and adds them to the job.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::Windowed;
use super::combine::{Combine, Partial};
use super::general::{Entry, EntryOf, General, Rules};
use super::merge::Merge;
use super::slide::Slide;
use super::trigger::Trigger;
use super::windows::{Assigner, Cut, assign};
use crate::aggregate::Aggregate;
use crate::data::Key;
use crate::event::Event;
use crate::graph::Node;
use crate::ops::late::LateRoute;
use crate::stream::{KeyedStream, Stream};
use crate::ttl::TimeDomain;

type AnyAssigner<T> = Option<Arc<dyn Assigner<T>>>;

pub(super) fn add<K: Key, T: Serialize + Send + 'static, A: Aggregate<T>, G: Trigger<T>>(
    KeyedStream { mut stream, key }: KeyedStream<K, T>,
    rules: Arc<Rules<A, G>>,
    assigner: AnyAssigner<T>,
    late: LateRoute<T>,
) -> Stream<Windowed<K, A::Output>> {
    let (is_timed, detail) = (rules.closes_by_watermark(), describe(&rules));
    if is_timed {
        stream.require_event_time("a window");
        stream = without_late(stream, late, &rules.cut, rules.lateness, assigner.clone());
    }
    let entries: Stream<(K, EntryOf<T, A, G>)> = match rules.cut.clone() {
        Cut::Aligned(grid) if is_timed && rules.trigger.is_none() => {
            let (aggregate, allows_lateness) = (rules.aggregate.clone(), !rules.lateness.is_zero());
            let combine = {
                let (grid, aggregate) = (grid.clone(), aggregate.clone());
                move || Combine::new(grid.clone(), allows_lateness, key.clone(), aggregate.clone())
            };
            let partials: Stream<(K, Partial<A::Accumulator>)> =
                stream.then(Node::new("combine", combine).assists());
            if !allows_lateness {
                let numbering = Some(grid.numbering());
                let window = match grid.tumbles() {
                    true => {
                        Node::new("window", move || Merge::<K, T, A>::new(grid.clone(), aggregate.clone()))
                    }
                    false => {
                        Node::new("window", move || Slide::<K, T, A>::new(grid.clone(), aggregate.clone()))
                    }
                };
                return partials.shuffle().then(Node { numbering, ..window.detail(detail) });
            }
            partials.then(enter_partials::<K, T, A, G>().assists())
        }
        _ => stream.then(enter_records(key, rules.clone(), assigner).assists()),
    };
    let needs_order = matches!(rules.cut, Cut::Count(_));
    let window = Node::new("window", move || General::<K, T, A, G>::new(rules.clone()));
    entries.shuffle().then(Node { needs_order, ..window.detail(detail) }).timed(is_timed)
}

fn without_late<T: Serialize + Send + 'static>(
    stream: Stream<T>,
    route: LateRoute<T>,
    cut: &Cut,
    lateness: Duration,
    assigner: AnyAssigner<T>,
) -> Stream<T> {
    match (cut.clone(), assigner) {
        (Cut::Aligned(grid), _) => {
            stream.without_late(route, move |time, watermark| grid.last_end(time) + lateness <= watermark)
        }
        (Cut::Assigned, Some(assigner)) => stream.without_late_by(route, move |record, time, watermark| {
            let windows = assign(&*assigner, record, time).unwrap_or_default();
            windows.iter().map(|span| span.end()).max().is_some_and(|end| end + lateness <= watermark)
        }),
        _ => stream.without_late(route, |_, _| true),
    }
}

/// Makes each record an accumulator of its own, so that records need not be able to cross a shuffle.
fn enter_records<K: Key, T: Serialize + 'static, A: Aggregate<T>, G: Trigger<T>>(
    key: Arc<dyn Fn(&T) -> K + Send + Sync>,
    rules: Arc<Rules<A, G>>,
    assigner: AnyAssigner<T>,
) -> Node {
    Node::stateless("enter", move |turn| {
        let mut entries = Vec::<Event<(K, EntryOf<T, A, G>)>>::new();
        for event @ Event { stamp, value, .. } in &turn.take::<T>(0) {
            let windows = match assigner.as_deref().map(|assigner| assign(assigner, value, stamp.time)) {
                None => Vec::new(),
                Some(Ok(windows)) if windows.is_empty() => continue,
                Some(Ok(windows)) => windows,
                Some(Err(cause)) => {
                    turn.reject(*stamp, value, cause)?;
                    continue;
                }
            };
            let mut accumulator = rules.aggregate.start();
            rules.aggregate.add(&mut accumulator, value, *stamp);
            let signal = rules.trigger.as_ref().map(|trigger| (trigger.signal(value),));
            entries.push(event.with((key(value), Entry { records: 1, accumulator, signal, windows })));
        }
        turn.emit(0, entries);
        Ok(())
    })
}

/// A partial has the stamp of one of its records, and so its windows can be found as that record's.
fn enter_partials<K: Key, T, A: Aggregate<T>, G: Trigger<T>>() -> Node {
    Node::stateless("enter", |turn| {
        let enter = |(key, (_, records, accumulator)): (K, Partial<A::Accumulator>)| {
            (key, EntryOf::<T, A, G> { records, accumulator, signal: None, windows: Vec::new() })
        };
        let entries = turn.take(0).into_iter().map(|event| event.map(enter)).collect();
        turn.emit(0, entries);
        Ok(())
    })
}

fn describe<T, A: Aggregate<T>, G: Trigger<T>>(rules: &Rules<A, G>) -> String {
    let options = [
        Some(rules.cut.describe()),
        (rules.clock == TimeDomain::Processing).then(|| "processing time".into()),
        (!rules.lateness.is_zero()).then(|| format!("lateness {:?}", rules.lateness)),
        rules.trigger.as_ref().map(|trigger| match trigger.clock() {
            TimeDomain::Event => "trigger by event time".into(),
            TimeDomain::Processing => "trigger".into(),
        }),
    ];
    options.into_iter().flatten().collect::<Vec<String>>().join(", ")
}

//! Picks a window's operators, and adds them to the job.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::aggregate::Aggregate;
use crate::api::late::LateRoute;
use crate::api::stream::{KeyedStream, Stream};
use crate::data::Key;
use crate::graph::Node;
use crate::operators::window::combine::{Combine, Partial};
use crate::operators::window::general::{EntryOf, General, Rules};
use crate::operators::window::merge::Merge;
use crate::operators::window::session::{self, Session, Sessions};
use crate::operators::window::slide::Slide;
use crate::operators::window::trigger::Trigger;
use crate::operators::window::windows::{Assigner, Cut, assign};
use crate::operators::window::{Windowed, enter};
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
        cut @ Cut::Sessions(_) if is_timed && rules.trigger.is_none() => {
            let (before, after) = (rules.aggregate.clone(), rules.aggregate.clone());
            let combine = move || {
                session::combine::Combine::new(cut.clone(), assigner.clone(), key.clone(), before.clone())
            };
            let parts: Stream<(K, Session<A::Accumulator>)> =
                stream.then(Node::new("combine", combine).assists());
            let window = Node::new("window", move || Sessions::<K, T, A>::new(after.clone()));
            return parts.shuffle().then(window.detail(detail));
        }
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
            partials.then(Node::stateless("enter", enter::partials::<K, T, A, G>).assists())
        }
        _ => {
            let rules = rules.clone();
            let node = Node::stateless("enter", move |turn| {
                enter::records(turn, &*key, &rules, assigner.as_deref())
            });
            stream.then(node.assists())
        }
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

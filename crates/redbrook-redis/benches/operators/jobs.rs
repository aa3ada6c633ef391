//! Seeded events, a job for each operator and aggregate, and the time that such a job takes.

use std::time::{Duration, Instant};

use fastrand::Rng;
use redbrook_core::{Cause, Timestamp};
use redbrook_flow::aggregate::{
    approx_count_distinct, approx_quantile, approx_visits, avg, count, count_distinct, first, last, max, min,
    sum, top_k, visits,
};
use redbrook_flow::pattern::{Pattern, Stage};
use redbrook_flow::process::{Declarations, Timer};
use redbrook_flow::trigger::Every;
use redbrook_flow::{
    Aggregate, Bloom, Calls, Collect, Dedupe, Hopping, Items, Job, KeyedStream, MemoryStore, Stream, Table,
    Tumbling, WindowedStream, Windows,
};
use serde::{Deserialize, Serialize};

use crate::Outcome;

const DISORDER_MILLIS: u32 = 100;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Event {
    millis: i64,
    /// One of 10.
    shop: u32,
    /// Each has about four events within two seconds, and four more whenever all the others have had their turn. So the
    /// work for an event stays the same as the input grows.
    user: u32,
    /// One of 1,000.
    cents: u64,
}

/// Of each source of a job.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    events: u32,
    users: u32,
}

impl Size {
    /// Each user has one turn.
    pub(crate) fn of(events: u32) -> Self {
        Self::in_turns(events, 1)
    }

    pub(crate) fn in_turns(events: u32, turns: u32) -> Self {
        Self { events, users: events / 4 / turns }
    }
}

/// Makes a job's sources, with an event for each millisecond.
pub(crate) struct Input<'a> {
    job: &'a Job,
    size: Size,
}

impl Input<'_> {
    fn untimed(&self, seed: u64) -> Stream<Event> {
        let mut rng = Rng::with_seed(seed);
        self.job.read(Items::new((0..self.size.events).map(|index| Event {
            millis: (index + rng.u32(..DISORDER_MILLIS)).into(),
            shop: rng.u32(..10),
            user: index / 4 % self.size.users.max(1) + rng.u32(..500),
            cents: rng.u64(..1_000),
        })))
    }

    fn timed(&self, seed: u64) -> Stream<Event> {
        let max_delay = Duration::from_millis(DISORDER_MILLIS.into());
        self.untimed(seed).event_time(|event| Timestamp::from_millis(event.millis), max_delay)
    }

    pub(crate) fn by_shop(&self) -> KeyedStream<u32, Event> {
        self.timed(1).key_by(|event| event.shop)
    }

    pub(crate) fn under_one_key(&self) -> KeyedStream<u32, Event> {
        self.timed(1).key_by(|_| 0)
    }

    fn by_user(&self) -> KeyedStream<u32, Event> {
        self.timed(1).key_by(|event| event.user)
    }

    fn users(&self, seed: u64) -> Table<u32, Event> {
        self.untimed(seed).key_by(|event| event.user).into_table()
    }
}

/// The time of a job on the memory store, without the making of its input.
pub(crate) async fn time(size: Size, build: impl Fn(&Input) -> Stream<()>) -> Outcome<Duration> {
    let job = Job::new("bench");
    build(&Input { job: &job, size }).write(Collect::new());
    let start = Instant::now();
    let (counts, time) = (job.run(MemoryStore::new()).await?.run, start.elapsed());
    assert!(counts.written > 0, "the job gave no rows");
    assert_eq!((counts.late, counts.rejected), (0, 0));
    Ok(time)
}

/// Rows are emptied, so that writing them costs next to nothing.
fn emptied<T: Send + 'static>(rows: Stream<T>) -> Stream<()> {
    rows.map(|row| drop(std::hint::black_box(row)))
}

pub(crate) type Operator = fn(&Input) -> Stream<()>;

pub(crate) const OPERATORS: &[(&str, Operator)] = &[
    ("tumble", |input| emptied(input.by_user().window(Tumbling::seconds(1)).aggregate(count()))),
    ("hop", |input| emptied(input.by_shop().window(Hopping::of(SECOND, SECOND / 10)).aggregate(count()))),
    ("session", |input| emptied(input.by_user().window(Windows::sessions(SECOND)).aggregate(count()))),
    ("count window", |input| emptied(input.by_user().window(Windows::count(3)).aggregate(count()))),
    ("global window, trigger", |input| {
        emptied(input.by_shop().window(Windows::global()).trigger(Every::records(100)).aggregate(count()))
    }),
    ("whole-window function", |input| {
        emptied(input.by_shop().window(Tumbling::days(1)).apply(|all| all.len()))
    }),
    ("process", |input| emptied(process(input))),
    ("async", |input| {
        emptied(
            input.timed(1).map_async(Calls::concurrent(64), async |event: Event| Ok::<_, Cause>(event.cents)),
        )
    }),
    ("dedupe", |input| emptied(input.by_user().dedupe(SECOND))),
    ("dedupe, Bloom", |input| {
        emptied(input.by_user().dedupe_with(Dedupe::within(SECOND).bloom(Bloom::for_keys(1_000))))
    }),
    ("running", |input| emptied(input.by_user().running(count()))),
    ("interval join", |input| {
        let shop = |event: &Event| Some(event.shop);
        emptied(input.timed(1).interval_join(input.timed(2), shop, shop).after(SECOND / 100).full())
    }),
    ("table join", |input| emptied(input.users(1).join(input.users(2)).into_stream())),
    ("table join, foreign key", |input| {
        // Without times, how many rows it gives would depend on which source runs ahead.
        let users = |seed| input.timed(seed).key_by(|event| event.user).into_table();
        emptied(users(1).join_on(users(2), |user, _| Some(user / 2)).into_stream())
    }),
    ("regroup", |input| emptied(input.users(1).group_by(|_, event| event.cents).count().into_stream())),
    ("lookup, static", |input| {
        emptied(input.timed(2).lookup(input.users(1), |event| Some(event.user)).left())
    }),
    ("lookup, as of", |input| {
        emptied(input.timed(2).lookup(input.by_user().into_table(), |event| Some(event.user)).left())
    }),
    ("pattern", |input| {
        let pattern = Pattern::starting(Stage::new("small").when(|event: &Event| event.cents < 100).times(2))
            .then(Stage::new("large").when(|event: &Event| event.cents >= 900))
            .within(SECOND);
        emptied(input.by_shop().pattern(pattern).matches())
    }),
];

/// Keeps each user's amounts in a list, until a timer takes them.
fn process(input: &Input) -> Stream<usize> {
    let mut declare = Declarations::new();
    let amounts = declare.list::<u64>("amounts");
    input.by_user().process(declare).each_with_timers(
        move |event, cx| {
            amounts.push(cx, &event.cents);
            cx.set_timer(Timer::event_time(cx.event_time() + SECOND));
            Ok(())
        },
        move |_, cx| {
            let taken = amounts.take(cx).len();
            cx.emit(taken);
            Ok(())
        },
    )
}

pub(crate) type Aggregation = fn(WindowedStream<u32, Event>) -> Stream<()>;

pub(crate) const AGGREGATES: &[(&str, Aggregation)] = &[
    ("count", |windows| rows(windows, count())),
    ("sum", |windows| rows(windows, sum(|event: &Event| event.cents))),
    ("avg", |windows| rows(windows, avg(cents))),
    ("min", |windows| rows(windows, min(cents))),
    ("max", |windows| rows(windows, max(cents))),
    ("first", |windows| rows(windows, first(cents))),
    ("last", |windows| rows(windows, last(cents))),
    ("reduce", |windows| emptied(windows.reduce(|a, b| Event { cents: a.cents + b.cents, ..a }))),
    ("count_distinct", |windows| rows(windows, count_distinct(user))),
    ("approx_count_distinct", |windows| rows(windows, approx_count_distinct(user))),
    ("visits", |windows| rows(windows, visits(user))),
    ("approx_visits", |windows| rows(windows, approx_visits(user))),
    ("top_k", |windows| rows(windows, top_k(3, cents))),
    ("approx_quantile", |windows| {
        rows(windows, approx_quantile(0.9, |event: &Event| Some(event.cents as f64)))
    }),
];

fn rows(windows: WindowedStream<u32, Event>, aggregate: impl Aggregate<Event>) -> Stream<()> {
    emptied(windows.aggregate(aggregate))
}

fn cents(event: &Event) -> Option<u64> {
    Some(event.cents)
}

fn user(event: &Event) -> Option<u32> {
    Some(event.user)
}

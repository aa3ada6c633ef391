//! The jobs of the fixtures. `scripts/make-fixtures` builds this same file against the release that wrote format 1, so
//! a change to a job or to its input needs new fixtures.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use redbrook_core::sink::{Delivery, Receipt, Sink};
use redbrook_core::store::IntoStore;
use redbrook_core::{Cause, Guarantee, Marker, Result, Timestamp};
use redbrook_flow::aggregate::{
    approx_count_distinct, approx_quantile, count, count_distinct, last, sum, top_k,
};
use redbrook_flow::pattern::{Follows, Pattern, Stage};
use redbrook_flow::process::{Declarations, Timer};
use redbrook_flow::trigger::Every;
use redbrook_flow::{
    Bloom, Calls, Dedupe, Hopping, Items, Job, StoredJob, Stream, Table, Ttl, Tumbling, Windows,
};
use serde::{Deserialize, Serialize};

pub(crate) const JOBS: [&str; 7] = ["windows", "sessions", "joins", "crowd", "waiting", "process", "tables"];
pub(crate) const ORDERS: u32 = 400;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Shop {
    pub town: String,
    pub number: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Order {
    id: u32,
    second: i64,
    shop: Shop,
    amount: u32,
    coupon: Option<u32>,
}

pub(crate) fn shop(number: u32) -> Shop {
    Shop { town: ["Bern", "Chur"][number as usize % 2].into(), number }
}

/// Orders come a little out of order, and now and then a minute late.
pub(crate) fn order(id: u32) -> Order {
    let delay = if id % 23 == 22 { 70 } else { id * 5 % 17 };
    let (second, coupon) = (i64::from(100 + id * 7 - delay), (!id.is_multiple_of(4)).then_some(id * 3 % 13));
    Order { id, second, shop: shop(id * id % 11 % 5), amount: id * 5 % 11, coupon }
}

/// What a job works with outside its store.
#[derive(Clone)]
pub(crate) struct World {
    pub orders: Items<Order>,
    pub ledger: Arc<Mutex<Ledger>>,
    /// Sinks of this stage and later ones do not answer.
    pub silent_from: Arc<AtomicU32>,
    pub calls_hang: Arc<AtomicBool>,
}

/// What an exactly-once sink holds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub rows: Vec<String>,
    pub markers: BTreeMap<String, Marker>,
}

/// All that a job has given, sorted.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Results {
    pub rows: Vec<String>,
    pub dead_letters: Vec<String>,
    pub exposed: Vec<Option<u32>>,
}

impl World {
    pub(crate) fn new(orders: Items<Order>, ledger: Ledger) -> Self {
        let (silent_from, calls_hang) = (Arc::new(u32::MAX.into()), Arc::default());
        Self { orders, ledger: Arc::new(Mutex::new(ledger)), silent_from, calls_hang }
    }

    pub(crate) fn job(&self, name: &str) -> Job {
        let job = Job::new(name).partitions(2).lease(Duration::from_secs(1));
        let orders = job.read(self.orders.clone());
        let timed = |orders: Stream<Order>| {
            orders.event_time(|order| Timestamp::from_secs(order.second), Duration::from_secs(20))
        };
        match name {
            "windows" => self.windows(timed(orders)),
            "sessions" => self.sessions(timed(orders)),
            "joins" => self.joins(timed(orders)),
            "crowd" => self.crowd(timed(orders)),
            "waiting" => self.waiting(&job, orders),
            "process" => self.process(timed(orders)),
            "tables" => self.tables(orders.clone(), timed(orders)),
            _ => panic!("there is no job {name}"),
        }
        job
    }

    pub(crate) async fn results(&self, store: impl IntoStore, name: &str) -> Results {
        let stored = StoredJob::open(store, name).await.unwrap();
        let letters: Vec<_> = stored.dead_letters(None).try_collect().await.unwrap();
        let mut dead_letters = Vec::from_iter(letters.into_iter().map(|kept| kept.letter.record));
        let mut exposed = Vec::new();
        for number in (0..5).filter(|_| name == "tables") {
            exposed.push(stored.get("takings", &shop(number)).await.unwrap());
        }
        let mut rows = self.ledger.lock().unwrap().rows.clone();
        rows.sort();
        dead_letters.sort();
        Results { rows, dead_letters, exposed }
    }

    fn write<T: Serialize + Send + 'static>(&self, label: &'static str, rows: Stream<T>) {
        let line = move |row| format!("{label} {}", serde_json::to_string(&row).unwrap());
        rows.map(line).write(LedgerSink(label, self.clone()));
    }

    /// Gives its record back, as a call to a service might.
    fn call<T: redbrook_flow::Data + Clone>(&self, records: Stream<T>) -> Stream<T> {
        let hang = self.calls_hang.clone();
        records.map_async(Calls::concurrent(64).timeout(60 * MINUTE), move |record| {
            let hang = hang.clone();
            async move {
                wait_while(|| hang.load(Ordering::SeqCst)).await;
                Ok::<_, Cause>(record)
            }
        })
    }

    fn windows(&self, orders: Stream<Order>) {
        let by_shop = || orders.clone().key_by(|order| order.shop.clone());
        let amount = |order: &Order| u64::from(order.amount);
        let sketches = (
            count_distinct(|order: &Order| Some(order.id)),
            approx_count_distinct(|order: &Order| order.coupon),
            top_k(2, |order: &Order| order.coupon),
            approx_quantile(0.5, |order: &Order| Some(f64::from(order.amount))),
        );
        self.write("sketches", by_shop().window(Tumbling::minutes(20)).aggregate(sketches));
        let minutes = by_shop().window(Tumbling::minutes(1)).aggregate(sum(amount));
        let towns = minutes.key_by(|minute| minute.key.town.clone()).window(Tumbling::minutes(3));
        self.write("towns", towns.aggregate(count()));
        self.write("hop", by_shop().window(Hopping::of(3 * MINUTE, MINUTE)).aggregate(sum(amount)));
        let lenient = by_shop().window(Tumbling::minutes(1)).allowed_lateness(2 * MINUTE);
        self.write("lateness", lenient.aggregate(count()));
        self.write(
            "count",
            by_shop().window(Windows::count(3)).aggregate(last(|order: &Order| Some(order.id))),
        );
        let early = by_shop().window(Tumbling::minutes(5)).trigger(Every::event_time(MINUTE));
        self.write("early", early.aggregate(sum(amount)));
        self.write(
            "global",
            by_shop().window(Windows::global()).trigger(Every::records(4)).aggregate(count()),
        );
    }

    fn sessions(&self, orders: Stream<Order>) {
        let by_shop = || orders.clone().key_by(|order| order.shop.clone());
        let ids = || count_distinct(|order: &Order| Some(order.id));
        self.write("short", by_shop().window(Windows::sessions(MINUTE / 4)).aggregate(count()));
        self.write("growing", by_shop().window(Windows::sessions(10 * MINUTE)).aggregate((count(), ids())));
        let own_gap =
            Windows::sessions_by(|order: &Order| Duration::from_secs(u64::from(5 + order.amount * 4)));
        self.write("own gap", by_shop().window(own_gap).aggregate(ids()));
        let early = by_shop().window(Windows::sessions(MINUTE)).trigger(Every::event_time(MINUTE / 2));
        self.write("early", early.aggregate(count()));
        let whole = by_shop().window(Windows::sessions(MINUTE));
        self.write("whole", whole.reduce(|one, other| if one.id < other.id { other } else { one }));
    }

    fn joins(&self, orders: Stream<Order>) {
        let twice = || orders.clone().flat_map(|order| [order.clone(), order]);
        let join = |left: Stream<Order>| {
            let coupon = |order: &Order| order.coupon.filter(|coupon| *coupon < 9).map(shop);
            left.interval_join(orders.clone(), coupon, |order| Some(shop(order.amount)))
                .before(MINUTE)
                .after(MINUTE / 2)
        };
        let id = |order: Option<Order>| order.map(|order| order.id);
        self.write("inner", join(twice()).inner().map(|(left, right)| (left.id, right.id)));
        self.write("left", join(orders.clone()).left().map(move |(left, right)| (left, id(right))));
        self.write("right", join(orders.clone()).right().map(move |(left, right)| (id(left), right.id)));
        self.write("full", join(twice()).full().map(move |(left, right)| (id(left), id(right))));

        let by_shop = || orders.clone().key_by(|order| order.shop.clone());
        let rare = orders.clone().filter(|order| order.id % 3 == 0).key_by(|order| order.shop.clone());
        let prices = rare.into_table_with(|order| (order.amount > 0).then_some(order.amount));
        let priced =
            orders.clone().lookup(prices, |order| order.coupon.map(|coupon| shop(coupon % 5))).left();
        self.write("as of", priced.map(|(order, price)| (order.id, price)));

        let rise = Pattern::starting(Stage::new("low").when(|order: &Order| order.amount < 5).repeats(1..=2))
            .then(Stage::new("high").follows(Follows::Later).when(|order: &Order| order.amount > 8))
            .within(3 * MINUTE);
        let (world, ids) =
            (self.clone(), |orders: &[Order]| Vec::from_iter(orders.iter().map(|order| order.id)));
        let matches = by_shop()
            .pattern(rise)
            .timed_out(move |partial| {
                world.write("timed out", partial.map(move |found| ids(found.all("low"))))
            })
            .matches();
        self.write("match", matches.map(move |found| (ids(found.all("low")), ids(found.all("high")))));

        self.write("dedupe", by_shop().dedupe(MINUTE).map(|order| order.id));
        let bloom = Dedupe::within(MINUTE).bloom(Bloom::for_keys(1_000));
        self.write("bloom", by_shop().dedupe_with(bloom).map(|order| order.id));
    }

    /// Each record has more partners than a join goes through between two commits.
    fn crowd(&self, orders: Stream<Order>) {
        let join = orders.clone().interval_join(orders, |_| Some(()), |_| Some(()));
        let near =
            join.before(60 * MINUTE).after(60 * MINUTE).matching(|left, right| left.id * 3 == right.id + 30);
        self.write(
            "pair",
            near.full().map(|(left, right)| [left, right].map(|order| order.map(|order| order.id))),
        );
    }

    /// Records wait for a table whose rows are slow to come, and then keep their order.
    fn waiting(&self, job: &Job, orders: Stream<Order>) {
        let names = self.call(job.read(Items::new(0..5_u32))).key_by(|number| shop(*number)).into_table();
        let named = orders.lookup(names, |order| order.coupon.map(|coupon| shop(coupon % 6))).left();
        let firsts = named.key_by(|(_, number)| *number).window(Windows::count(2));
        self.write("latest", firsts.aggregate(sum(|(order, _): &(Order, _)| u64::from(order.id))));
    }

    fn process(&self, orders: Stream<Order>) {
        let by_shop = || orders.clone().key_by(|order| order.shop.clone());
        for (label, in_time_order) in [("as they come", false), ("in time order", true)] {
            let mut declare = Declarations::new();
            let latest = declare.value::<Order>("latest");
            let recent = declare.list_with_ttl::<u32>("recent", Ttl::event_time(2 * MINUTE));
            let (uses, amounts) = (declare.map::<Shop, u32>("uses"), declare.set::<u32>("amounts"));
            let process = by_shop().process(declare);
            let rows = if in_time_order { process.in_time_order() } else { process }.each_with_timers(
                move |order: &Order, cx| {
                    if order.id % 50 == 49 {
                        return Err("it is refused".into());
                    }
                    let coupon = shop(order.coupon.unwrap_or(0));
                    let used = uses.get(cx, &coupon).unwrap_or(0) + 1;
                    uses.insert(cx, &coupon, &used);
                    amounts.insert(cx, &order.amount);
                    recent.push(cx, &order.id);
                    let before = latest.get(cx).map(|order| order.id);
                    latest.set(cx, order);
                    cx.set_timer(Timer::event_time(cx.event_time() + MINUTE));
                    cx.set_timer(Timer::processing_time(Timestamp::from_secs(1 << 36)));
                    cx.emit((before, vec![order.id, used, amounts.len(cx) as u32]));
                    Ok(())
                },
                move |_, cx| {
                    let row = (latest.get(cx).map(|order| order.id), recent.iter(cx).collect());
                    cx.emit(row);
                    Ok(())
                },
            );
            self.write(label, rows);
        }
        let total = sum(|order: &Order| u64::from(order.amount));
        self.write("running", by_shop().running_with_ttl(total, Ttl::event_time(MINUTE)));
        self.write("async", self.call(by_shop().dedupe(MINUTE / 10)));
        self.write("rate limit", by_shop().dedupe(MINUTE / 10).rate_limit(1e6).map(|order| order.id));
    }

    fn tables(&self, untimed: Stream<Order>, orders: Stream<Order>) {
        let table = |orders: Stream<Order>, keys: u32| -> Table<u32, Order> {
            orders
                .key_by(move |order| order.id % keys)
                .into_table_with(|order| (order.amount > 0).then_some(order))
        };
        let ids = |keys| table(orders.clone(), keys).map(|_, order| order.id);
        self.write("join", ids(7).full_join(ids(9)).into_stream());
        let foreign = table(orders.clone(), 16).left_join_on(ids(10), |_, order| order.coupon);
        self.write("foreign key", foreign.map(|_, (order, id)| (order.id, id)).into_stream());
        let regrouped = table(orders.clone(), 12).group_by(|_, order| order.shop.clone()).count();
        self.write("regrouped", regrouped.into_stream());
        let by_shop = table(untimed, 30).group_by(|_, order| order.shop.clone());
        let takings =
            by_shop.aggregate(0, |sum, order| *sum += order.amount, |sum, order| *sum -= order.amount);
        takings.expose("takings");
    }
}

pub(crate) async fn wait_while(condition: impl Fn() -> bool) {
    while condition() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

struct LedgerSink(&'static str, World);

impl Sink for LedgerSink {
    type Item = String;

    fn name(&self) -> String {
        format!("ledger {}", self.0)
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn encode(&self, line: &String, out: &mut Vec<u8>) -> Result<(), Cause> {
        out.extend_from_slice(line.as_bytes());
        Ok(())
    }

    /// A silent sink loses the replies to its first task, and the requests of the others.
    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        let (Self(_, world), Delivery { job, task, step, .. }) = (self, delivery);
        let is_silent = || task.stage >= world.silent_from.load(Ordering::SeqCst);
        wait_while(|| is_silent() && task.index > 0).await;
        {
            let Ledger { rows, markers } = &mut *world.ledger.lock().unwrap();
            let held = markers.entry(format!("{job} {task} {step}")).or_default();
            if *held != delivery.previous {
                return Ok(Receipt::Holds(*held));
            }
            rows.extend(delivery.records.iter().map(|row| String::from_utf8_lossy(row).into_owned()));
            *held = delivery.marker;
        }
        wait_while(is_silent).await;
        Ok(Receipt::Taken)
    }
}

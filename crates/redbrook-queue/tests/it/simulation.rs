//! Consumers that crash, stop, pause and lose their broker at random. After the faults, they must finish the work.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use fastrand::Rng;
use futures_util::future::join_all;
use redbrook_core::broker::{Ability, Broker, DeadLetterQueue};
use redbrook_core::{Backoff, Error, Message};
use redbrook_queue::{Consumer, Json, Order, Outcome, Received};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{Flaky, GROUP, TOPIC, ms, secs};

const COUNT: u32 = 300;
const KEYS: u32 = 9;

struct World {
    rng: RefCell<Rng>,
    order: Order,
    batch_size: usize,
    /// The numbers that handlers have acknowledged or rejected, in order.
    done: RefCell<Vec<u32>>,
    faults_end: Instant,
}

fn is_bad(number: u32) -> bool {
    number % 50 == 49
}

impl World {
    fn below(&self, limit: u64) -> u64 {
        self.rng.borrow_mut().u64(..limit)
    }

    async fn handle(&self, batch: Vec<(Json<u32>, Received)>) -> Vec<Outcome> {
        sleep(ms(self.below(300))).await;
        let decide = |(Json(number), _)| {
            if self.below(8) == 0 {
                return Outcome::retry();
            }
            self.done.borrow_mut().push(number);
            let outcome = if is_bad(number) { Outcome::reject() } else { Outcome::ack() };
            if self.below(8) > 0 {
                return outcome;
            }
            let ((later, settler), wait) = (Outcome::later(), ms(self.below(500)));
            tokio::spawn(async move {
                sleep(wait).await;
                settler.settle(outcome)
            });
            later
        };
        batch.into_iter().map(decide).collect()
    }

    /// Runs one consumer after another.
    async fn host(&self, broker: Flaky, name: String) {
        loop {
            broker.faults().outage = None;
            broker.faults().latency = ms(self.below(40));
            let consumer = Consumer::new(broker.clone(), TOPIC, GROUP)
                .name(&name)
                .order(self.order)
                .concurrency(1 + self.below(4) as usize)
                .claim_after(secs(2))
                .stop_deadline(ms(1 + self.below(600)))
                .retry(Backoff::fixed(ms(200)).forever())
                .until_empty();
            let handle = consumer.handle();
            let running =
                consumer.run_batches(self.batch_size, ms(50), async |batch: Vec<_>| self.handle(batch).await);
            if Instant::now() >= self.faults_end {
                return assert_eq!(running.await.unwrap().held, 0);
            }
            let trouble = async {
                loop {
                    sleep(ms(self.below(1500))).await;
                    match self.below(8) {
                        0 => return,
                        1 => handle.stop(),
                        2 => handle.pause(),
                        3 => broker.faults().outage = Some(Error::unavailable("no route")),
                        4 => broker.faults().lost_replies = 2,
                        _ => {
                            handle.resume();
                            broker.faults().outage = None;
                        }
                    }
                }
            };
            tokio::select! {
                biased;
                ended = running => assert!(ended.err().is_none_or(|error| error.to_string().contains("not settled"))),
                () = trouble => {}
            }
            sleep(ms(self.below(1000))).await;
        }
    }
}

async fn simulate(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut broker = Flaky::default();
    if rng.u8(..4) == 0 {
        broker.memory = broker.memory.without(Ability::Requeue);
    }
    broker.memory.create_topic(TOPIC, rng.u32(1..5)).unwrap();
    let message = |n: u32| Message::json(&n).unwrap().with_key((n % KEYS).to_string());
    broker.add_messages(TOPIC, (0..COUNT).map(message)).await;
    let world = World {
        order: rng.choice([Order::Any, Order::Key, Order::Partition]).unwrap(),
        batch_size: rng.choice([1, 1, 4]).unwrap(),
        rng: rng.into(),
        done: RefCell::default(),
        faults_end: Instant::now() + secs(30),
    };
    let hosts = join_all((0..3).map(|host| world.host(broker.beside(), format!("host-{host}"))));
    timeout(secs(3600), hosts).await.unwrap_or_else(|_| panic!("seed {seed}: no end"));

    let done = world.done.into_inner();
    assert!(done.iter().copied().collect::<BTreeSet<_>>().into_iter().eq(0..COUNT), "seed {seed}: a loss");
    let dead = broker.dead_letters(&DeadLetterQueue::new(TOPIC, GROUP), None, usize::MAX).await.unwrap();
    let dead: Vec<u32> = dead
        .iter()
        .map(|letter| str::from_utf8(letter.message.payload.as_ref().unwrap()).unwrap().parse().unwrap())
        .collect();
    assert!(dead.iter().all(|&n| is_bad(n)) && dead.len() == COUNT as usize / 50, "seed {seed}: {dead:?}");

    // A fault may repeat a key's messages, but none is done before all that precede it.
    let mut next = HashMap::new();
    for number in done.into_iter().filter(|_| world.order != Order::Any) {
        let next = next.entry(number % KEYS).or_insert(number % KEYS);
        assert!(number <= *next, "seed {seed}: {number} overtook {next}");
        *next = (*next).max(number + KEYS);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_lost_or_overtaken() {
    for seed in 0..if redbrook_testkit::soak() { 500 } else { 24 } {
        simulate(seed).await;
    }
}

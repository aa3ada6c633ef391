//! A windowed job, and seeded input for it that has late and broken records.

use fastrand::Rng;
use redbrook_testkit::Server;
use serde_json::Value;

pub(crate) const PARTITIONS: usize = 4;
pub(crate) const STREAMS: &str = "stream: {key: orders, partitions: 4, format: json, field: data}";

pub(crate) fn job(name: &str, source: &str, sink: &str) -> String {
    format!(
        "name: {name}
partitions: 4
source:
  {source}
  fields: {{amount: int}}
  time: {{field: ts, unit: ms, max_delay: 500ms, idle_after: 1h}}
steps:
  - window:
      tumble: 1s
      by: [shop]
      aggregate:
        orders: count(*)
        total: sum(amount)
sinks:
  - {sink}
"
    )
}

pub(crate) struct Orders {
    rng: Rng,
    made: u64,
    broken: u64,
}

impl Orders {
    pub(crate) fn new() -> Self {
        Self { rng: Rng::with_seed(7), made: 0, broken: 0 }
    }

    fn next(&mut self) -> String {
        self.made += 1;
        let (id, shop, amount) = (self.made, self.rng.u8(..20), self.rng.u16(..1000));
        let delay = if self.rng.u8(..100) == 0 { 3000 } else { self.rng.u64(..400) };
        let ts = 1_700_000_000_000 + id * 5 - delay;
        if id.is_multiple_of(499) {
            self.broken += 1;
            return format!(r#"{{"id":{id},"shop":"s{shop}","ts":{ts},"amount":"many"}}"#);
        }
        format!(r#"{{"id":{id},"shop":"s{shop}","ts":{ts},"amount":{amount}}}"#)
    }

    pub(crate) fn lines(&mut self, count: usize) -> String {
        (0..count).map(|_| self.next() + "\n").collect()
    }

    /// Adds orders to the streams, in turn.
    pub(crate) fn add(&mut self, server: &Server, count: usize) {
        let mut pipeline = redis::pipe();
        for index in 0..count {
            pipeline.cmd("XADD").arg(format!("orders:{}", index % PARTITIONS)).arg(&[
                "*",
                "data",
                &self.next(),
            ]);
        }
        pipeline.exec(&mut server.connect().unwrap()).unwrap();
    }

    /// Checks, without the engine's help, that each order is in one row or in one dead letter.
    #[track_caller]
    pub(crate) fn assert_accounted_for(&self, rows: &[Value], dead_letters: &[Value]) {
        let counted: u64 = rows.iter().map(|row| row["orders"].as_u64().unwrap()).sum();
        let [late, rejected] = ["late", "rejected"]
            .map(|reason| dead_letters.iter().filter(|letter| letter["reason"] == reason).count() as u64);
        assert!(late > 0 && rejected > 0, "the input is meant to have both");
        assert_eq!((counted + late + rejected, rejected), (self.made, self.broken));
    }
}

/// The JSON in the one field of each entry of a stream.
pub(crate) fn entries(server: &Server, key: &str) -> Vec<Value> {
    let entries: Vec<(String, (String, String))> = server.query(&["XRANGE", key, "-", "+"]);
    entries.iter().map(|(_, (_, json))| serde_json::from_str(json).unwrap()).collect()
}

//! A source whose records are made from their numbers, so that it can resume anywhere.

use std::sync::Arc;
use std::time::Duration;

use redbrook_core::source::{Batch, Extent, Flow, Lag, Origins, Reader, Source, Split};
use redbrook_core::{Cause, DeadLetter, Origin, Result};
use redbrook_sql::value::{Fault, Record};
use tokio::time::Instant;

/// Makes the records of a [`Sequence`], which are numbered from 0.
pub(super) trait Items: Send + Sync + 'static {
    fn record(&self, number: u64) -> Result<Record, Fault>;
    fn origin(&self, number: u64) -> Origin;
    /// The record whose origin had these bytes.
    fn reread(&self, raw: &[u8]) -> Result<Record, Fault>;
}

#[derive(Clone)]
pub(super) struct Sequence {
    pub(super) name: &'static str,
    pub(super) items: Arc<dyn Items>,
    /// `None` for no end.
    pub(super) count: Option<u64>,
    pub(super) per_second: Option<f64>,
}

pub(super) struct SequenceReader {
    sequence: Sequence,
    next: u64,
    /// When it was opened, and at which number: the rate counts from there.
    opened: (Instant, u64),
    caught_up: bool,
}

impl Source for Sequence {
    type Item = Record;
    type Position = u64;
    type Reader = SequenceReader;

    fn name(&self) -> String {
        self.name.into()
    }

    async fn open(&self, split: Split<u64>) -> Result<SequenceReader> {
        let next = split.position.unwrap_or(0);
        let mut sequence = self.clone();
        if split.extent != Extent::All {
            // An endless sequence has nothing beyond what it has given so far.
            sequence.count.get_or_insert(next);
        }
        Ok(SequenceReader { sequence, next, opened: (Instant::now(), next), caught_up: false })
    }

    async fn lag(&self, split: Split<u64>) -> Result<Lag> {
        Ok(Lag::of_records(self.count.map(|count| count.saturating_sub(split.position.unwrap_or(0)))))
    }

    fn can_reread(&self) -> bool {
        true
    }

    async fn reread(&self, _: &str, letters: &[DeadLetter]) -> Result<Vec<Result<Record, Cause>>> {
        Ok(letters.iter().map(|letter| Ok(self.items.reread(&letter.origin().raw)?)).collect())
    }
}

impl SequenceReader {
    /// The number of the first record that the rate does not allow yet.
    fn due(&self) -> u64 {
        let (opened, first) = self.opened;
        let allowed = |per_second: f64| (opened.elapsed().as_secs_f64() * per_second + 1.0) as u64;
        self.sequence.per_second.map_or(u64::MAX, |per_second| first.saturating_add(allowed(per_second)))
    }

    async fn wait_for_next(&self) {
        let (Some(per_second), (opened, first)) = (self.sequence.per_second, self.opened) else { return };
        let at =
            Duration::try_from_secs_f64((self.next - first) as f64 / per_second).unwrap_or(Duration::MAX);
        tokio::time::sleep(at.saturating_sub(opened.elapsed())).await;
    }
}

impl Reader<Record, u64> for SequenceReader {
    async fn read(&mut self, limit: usize) -> Result<Batch<Record, u64>> {
        if self.caught_up {
            self.wait_for_next().await;
        }
        let (Sequence { items, count, .. }, due) = (&self.sequence, self.due());
        let last = count.unwrap_or(u64::MAX);
        let end = self.next.saturating_add(limit as u64).min(due).min(last).max(self.next);
        let flow = match end {
            _ if end >= last => Flow::Ended,
            _ if end >= due => Flow::CaughtUp,
            _ => Flow::Behind,
        };
        let (mut batch, mut numbers) = (Batch::new(Vec::new(), end, flow), Vec::new());
        for number in self.next..end {
            match items.record(number) {
                Ok(record) => {
                    batch.records.push(record);
                    numbers.push(number);
                }
                Err(fault) => batch.unreadable.push((items.origin(number), fault.into())),
            }
        }
        batch.origins = Some(Box::new(Numbered(Arc::clone(items), numbers)));
        batch.share = count.map(|count| (end.min(count), count));
        (self.next, self.caught_up) = (end, flow == Flow::CaughtUp);
        Ok(batch)
    }
}

struct Numbered(Arc<dyn Items>, Vec<u64>);

impl Origins for Numbered {
    fn origin(&self, index: usize) -> Origin {
        self.0.origin(self.1[index])
    }
}

#[cfg(test)]
mod tests {
    use redbrook_core::JobId;
    use redbrook_sql::value::Value;

    use super::*;

    /// Every record but number 3.
    struct Numbers;

    impl Items for Numbers {
        fn record(&self, number: u64) -> Result<Record, Fault> {
            let record = Record::from_iter([("n".into(), Value::Int(number as i64))]);
            if number == 3 { Err("three".into()) } else { Ok(record) }
        }

        fn origin(&self, number: u64) -> Origin {
            Origin { place: number.to_string(), raw: Vec::new() }
        }

        fn reread(&self, _: &[u8]) -> Result<Record, Fault> {
            self.record(3)
        }
    }

    async fn open(count: Option<u64>, per_second: Option<f64>, from: u64, extent: Extent) -> SequenceReader {
        let sequence = Sequence { name: "numbers", items: Arc::new(Numbers), count, per_second };
        sequence
            .open(Split::new(JobId { name: "test".into(), generation: 1 }, "numbers", Some(from), extent))
            .await
            .unwrap()
    }

    #[tokio::test]
    async fn resumes_from_a_position_and_knows_each_origin() {
        let mut reader = open(Some(6), None, 2, Extent::All).await;
        let batch = reader.read(3).await.unwrap();
        assert_eq!((batch.records.len(), batch.position, batch.flow), (2, 5, Flow::Behind));
        assert_eq!((&*batch.unreadable[0].0.place, &*batch.origins.unwrap().origin(1).place), ("3", "4"));
        let batch = reader.read(3).await.unwrap();
        assert_eq!((batch.records[0].get("n"), batch.flow), (&Value::Int(5), Flow::Ended));
    }

    #[tokio::test(start_paused = true)]
    async fn keeps_to_its_rate_and_says_so_before_it_waits() {
        let (start, mut reader) = (Instant::now(), open(None, Some(4.0), 100, Extent::All).await);
        let mut position = 100;
        while position < 109 {
            let batch = reader.read(1000).await.unwrap();
            assert_eq!(batch.flow, Flow::CaughtUp);
            position = batch.position;
        }
        assert_eq!((position, start.elapsed().as_millis() / 100), (109, 20));
    }

    #[tokio::test]
    async fn draining_ends_an_endless_sequence_where_it_is() {
        let batch = open(None, None, 7, Extent::Drain).await.read(10).await.unwrap();
        assert_eq!((batch.records.len(), batch.position, batch.flow), (0, 7, Flow::Ended));
    }
}

//! One function that uses every kind of state, against a model that has no batches, commits or crashes.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use redbrook_core::{Cause, Timestamp};
use redbrook_flow::process::{
    Context, Declarations, ListState, MapState, Processor, SetState, Timer, ValueState,
};
use redbrook_flow::{Items, Ttl};

use super::{Record, secs, splits, timed, with_watermarks};
use crate::harness::{cases, run};

const TTL: i64 = 6;
/// Enough items for a clear to need a tombstone.
const BURST: usize = 70;

/// A key, the call's time, whether it is a timer's, and the state after it: the sum, the list's length and first
/// item, the map, and the set's length.
type Row = (u8, i64, bool, (u64, usize, Option<u8>, Vec<(u8, u8)>, usize));

struct Everything {
    sum: ValueState<u64>,
    list: ListState<u8>,
    map: MapState<u8, u8>,
    set: SetState<u8>,
}

impl Everything {
    fn show(&self, cx: &mut Context<'_, u8, Row>, is_timer: bool) {
        let (sum, first) = (self.sum.get(cx).unwrap_or(0), self.list.iter(cx).next());
        let state = (sum, self.list.len(cx), first, self.map.iter(cx).collect(), self.set.len(cx));
        cx.emit((*cx.key(), cx.event_time().as_secs(), is_timer, state));
    }
}

impl Processor<u8, Record> for Everything {
    type Output = Row;

    fn on_record(&self, &(_, time, n): &Record, cx: &mut Context<'_, u8, Row>) -> Result<(), Cause> {
        let timer = Timer::event_time(Timestamp::from_secs(time + i64::from(n % 7) - 1));
        self.sum.update(cx, |sum| *sum += u64::from(n));
        self.map.insert(cx, &(n % 4), &n);
        match n % 5 {
            0 => (0..BURST).for_each(|_| self.list.push(cx, &n)),
            1 => self.list.clear(cx),
            2 => {
                self.list.pop_front(cx);
                self.set.remove(cx, &(n % 3));
                cx.cancel_timer(timer);
            }
            _ => {
                self.set.insert(cx, &(n % 3));
                cx.set_timer(timer);
            }
        }
        self.show(cx, false);
        if n % 11 == 0 { Err("unlucky".into()) } else { Ok(()) }
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<'_, u8, Row>) -> Result<(), Cause> {
        self.show(cx, true);
        self.sum.clear(cx);
        Ok(())
    }
}

#[derive(Default)]
struct Model {
    sum: u64,
    list: Vec<u8>,
    /// With each entry's expiry.
    map: BTreeMap<u8, (u8, i64)>,
    set: BTreeSet<u8>,
    /// With when each is due.
    timers: BTreeMap<i64, i64>,
    rows: Vec<Row>,
}

impl Model {
    fn show(&mut self, key: u8, time: i64, is_timer: bool) {
        let map = self.map.iter().map(|(name, (value, _))| (*name, *value)).collect();
        let state = (self.sum, self.list.len(), self.list.first().copied(), map, self.set.len());
        self.rows.push((key, time, is_timer, state));
    }

    fn advance(&mut self, key: u8, watermark: i64) {
        while let Some((due, time)) = self.timers.iter().map(|(time, due)| (*due, *time)).min()
            && due <= watermark
        {
            self.timers.remove(&time);
            self.map.retain(|_, (_, expiry)| *expiry >= due);
            self.show(key, time, true);
            self.sum = 0;
        }
        self.map.retain(|_, (_, expiry)| *expiry > watermark);
    }

    fn record(&mut self, (key, time, n): Record, watermark: i64) {
        self.advance(key, watermark);
        if n % 11 == 0 {
            return;
        }
        let timer = time + i64::from(n % 7) - 1;
        self.sum += u64::from(n);
        let entry = self.map.entry(n % 4).or_insert((n, i64::MIN));
        *entry = (n, entry.1.max(time.max(watermark) + TTL));
        match n % 5 {
            0 => self.list.extend([n; BURST]),
            1 => self.list.clear(),
            2 => {
                self.list.drain(..self.list.len().min(1));
                self.set.remove(&(n % 3));
                self.timers.remove(&timer);
            }
            _ => {
                self.set.insert(n % 3);
                self.timers.entry(timer).or_insert(timer.max(watermark));
            }
        }
        self.show(key, time, false);
    }
}

fn check(seed: u64, splits: &[Vec<Record>], in_time_order: bool) -> Result<(), TestCaseError> {
    let mut ran = run(seed, |job| {
        let mut declare = Declarations::new();
        let everything = Everything {
            sum: declare.value("sum"),
            list: declare.list("list"),
            map: declare.map_with_ttl("map", Ttl::event_time(secs(TTL))),
            set: declare.set("set"),
        };
        let process = timed(job, Items::in_splits(splits.to_vec())).key_by(|r| r.0).process(declare);
        if in_time_order { process.in_time_order() } else { process }.apply(everything)
    });
    let mut records: Vec<_> = splits.iter().flat_map(|split| with_watermarks(split)).collect();
    let read = records.len();
    if in_time_order {
        records.retain(|(record, watermark)| record.1 >= *watermark);
        records.sort_by_key(|(record, _)| record.1);
        records.iter_mut().for_each(|(record, watermark)| *watermark = record.1);
    }
    let mut keys = BTreeMap::<u8, Model>::new();
    records
        .iter()
        .for_each(|&(record, watermark)| keys.entry(record.0).or_default().record(record, watermark));
    keys.iter_mut().for_each(|(key, model)| model.advance(*key, i64::MAX));
    ran.rows.sort_by_key(|row| row.0);
    prop_assert_eq!(ran.rows, keys.into_values().flat_map(|model| model.rows).collect::<Vec<_>>());
    let rejected = records.iter().filter(|(record, _)| record.2 % 11 == 0).count();
    let total = ran.summary.total;
    prop_assert_eq!((total.rejected, total.late), (rejected as u64, (read - records.len()) as u64));
    prop_assert_eq!(ran.state_fields, 0);
    Ok(())
}

proptest! {
    #![proptest_config(cases(48))]

    #[test]
    fn as_records_arrive(seed: u64, splits in splits(false)) {
        check(seed, &splits, false)?;
    }

    #[test]
    fn in_time_order_across_splits(seed: u64, splits in splits(true)) {
        check(seed, &splits, true)?;
    }

    /// A fast split must not fire a timer ahead of a slow one's records.
    #[test]
    fn a_timer_waits_for_every_split(seed: u64, splits in splits(true)) {
        let mut ran = run(seed, |job| {
            let mut declare = Declarations::new();
            let counts = declare.map::<i64, u64>("counts");
            timed(job, Items::in_splits(splits.clone())).key_by(|r| r.0).process(declare).each_with_timers(
                move |&(_, time, _), cx| {
                    if cx.event_time() >= cx.watermark() {
                        let end = time.div_euclid(5) * 5 + 5;
                        counts.insert(cx, &end, &(counts.get(cx, &end).unwrap_or(0) + 1));
                        cx.set_timer(Timer::event_time(Timestamp::from_secs(end)));
                    }
                    Ok(())
                },
                move |timer, cx| {
                    let count = counts.remove(cx, &timer.time.as_secs()).ok_or("no count")?;
                    cx.emit(((*cx.key(), timer.time.as_secs()), count));
                    Ok(())
                },
            )
        });
        let mut expected = BTreeMap::new();
        for ((key, time, _), _) in splits.iter().flat_map(|s| with_watermarks(s)).filter(|(r, mark)| r.1 >= *mark) {
            *expected.entry((key, time.div_euclid(5) * 5 + 5)).or_insert(0) += 1;
        }
        ran.rows.sort();
        prop_assert_eq!(ran.rows, Vec::from_iter(expected));
    }
}

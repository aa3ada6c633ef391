//! Random patterns against a search through every sequence of records.

use std::cmp::Reverse;
use std::time::Duration;

use proptest::prelude::*;
use redbrook_core::Timestamp;
use redbrook_flow::Items;
use redbrook_flow::pattern::{Follows, Match, Overlap, Pattern, Stage};
use serde::{Deserialize, Serialize};

use crate::harness;

const MAX_DELAY: i64 = 4;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Record {
    id: (usize, usize),
    second: i64,
    key: u8,
    value: u8,
}

#[derive(Clone, Copy, Debug)]
struct Rule {
    /// A bit for each value that fits.
    values: u8,
    /// The value must also be no lower than the previous record's.
    rises: bool,
    least: usize,
    most: usize,
    follows: Follows,
    is_absent: bool,
}

const UNLIMITED: usize = usize::MAX;

/// Each record of a match: its place among its key's, and its stage.
type Path = Vec<(usize, usize)>;

/// Whether it timed out, its start, its end, and each record's stage and id.
type Row = (bool, i64, i64, Vec<(usize, (usize, usize))>);

struct Search<'a> {
    rules: &'a [Rule],
    records: Vec<Record>,
    within: i64,
    matches: Vec<(i64, Path)>,
    timed_out: Vec<(i64, Path)>,
}

impl Search<'_> {
    fn fits(&self, stage: usize, place: usize, after: Option<usize>) -> bool {
        let (rule, value) = (self.rules[stage], self.records[place].value);
        rule.values >> value & 1 == 1
            && (!rule.rises || after.is_none_or(|last| value >= self.records[last].value))
    }

    fn can_pass_over(&self, stages: std::ops::Range<usize>) -> bool {
        self.rules[stages].iter().all(|rule| rule.is_absent || rule.least == 0)
    }

    /// Whether the absent ones among `stages` hold for the records after `last` and before `until`.
    fn is_clear(&self, stages: std::ops::Range<usize>, last: usize, until: usize) -> bool {
        stages.filter(|&stage| self.rules[stage].is_absent).all(|stage| {
            let watched = if self.rules[stage].follows == Follows::Next { 1 } else { usize::MAX };
            (last + 1..until).take(watched).all(|place| !self.fits(stage, place, Some(last)))
        })
    }

    /// Whether `stage` is still waiting when it comes to the record at `place`.
    fn waits(&self, stage: usize, last: usize, place: usize) -> bool {
        match self.rules[stage].follows {
            Follows::Next => place == last + 1,
            Follows::Later => (last + 1..place).all(|passed| !self.fits(stage, passed, Some(last))),
            _ => true,
        }
    }

    fn explore(&mut self, path: Path) {
        let (last, stage) = path[path.len() - 1];
        let deadline = self.records[path[0].0].second + self.within;
        let end = self.records.partition_point(|record| record.second <= deadline);
        let count = path.iter().filter(|step| step.1 == stage).count();
        let (rule, rest) = (self.rules[stage], stage + 1..self.rules.len());

        let mut led_on = false;
        if count >= rule.least && self.can_pass_over(rest.clone()) && self.is_clear(rest.clone(), last, end) {
            let waits = self.rules[rest.clone()].iter().any(|rule| rule.is_absent);
            self.matches.push((if waits { deadline } else { self.records[last].second }, path.clone()));
            led_on = true;
        }
        let mut still_waits = false;
        for next in stage..self.rules.len() {
            let may_take = match next == stage {
                true => count < rule.most,
                false => {
                    count >= rule.least && !self.rules[next].is_absent && self.can_pass_over(stage + 1..next)
                }
            };
            for place in (last + 1..=end).filter(|_| may_take) {
                let is_open = self.waits(next, last, place) && self.is_clear(stage + 1..next, last, place);
                still_waits |= is_open && place == end;
                if is_open && place < end && self.fits(next, place, Some(last)) {
                    self.explore([&path[..], &[(place, next)]].concat());
                    led_on = true;
                }
            }
        }
        if still_waits && !led_on {
            self.timed_out.push((deadline, path));
        }
    }

    fn run(&mut self) {
        for (place, stage) in
            (0..self.records.len()).flat_map(|place| (0..4).map(move |stage| (place, stage)))
        {
            if stage < self.rules.len() && self.can_pass_over(0..stage) && self.fits(stage, place, None) {
                self.explore(vec![(place, stage)]);
            }
        }
    }

    /// Keeps the match that ends first, and goes on after it.
    fn skip(&mut self) {
        let waits = |path: &Path| self.rules[path[path.len() - 1].1..].iter().any(|rule| rule.is_absent);
        let reach = |(end, path): &(i64, Path)| match waits(path) {
            true => self.records.partition_point(|record| record.second <= *end) - 1,
            false => path[path.len() - 1].0,
        };
        let mut all = self.matches.clone();
        all.sort_by_key(|found @ (end, path)| {
            (*end, reach(found), waits(path), path[0].0, Reverse(path.len()), path.clone())
        });
        let mut from = 0;
        all.retain(|found| found.1[0].0 >= from && (from = reach(found) + 1, true).1);
        self.matches = all;
    }
}

fn expected(rules: &[Rule], within: i64, overlap: Overlap, mut records: Vec<Record>) -> Vec<Row> {
    records.sort_by_key(|record| (record.second, record.id));
    let mut rows = Vec::new();
    for key in 0..2 {
        let records = records.iter().copied().filter(|record| record.key == key).collect();
        let mut search = Search { rules, records, within, matches: Vec::new(), timed_out: Vec::new() };
        search.run();
        if overlap == Overlap::Skip {
            search.skip();
            search.timed_out.clear();
        }
        for (timed_out, found) in [(false, &search.matches), (true, &search.timed_out)] {
            rows.extend(found.iter().map(|(end, path)| {
                let steps = path.iter().map(|&(place, stage)| (stage, search.records[place].id)).collect();
                (timed_out, search.records[path[0].0].second, *end, steps)
            }));
        }
    }
    rows.sort();
    rows
}

fn pattern(rules: &[Rule]) -> Pattern<Record> {
    let mut stages = rules.iter().enumerate().map(|(index, &rule)| {
        let name = index.to_string();
        let stage = match rule.most {
            _ if rule.is_absent => Stage::absent(name),
            UNLIMITED => Stage::new(name).repeats(rule.least as u32..),
            most => Stage::new(name).repeats(rule.least as u32..=most as u32),
        };
        stage
            .follows(rule.follows)
            .when(move |record: &Record| rule.values >> record.value & 1 == 1)
            .when_after(move |record, so_far| {
                !rule.rises || so_far.previous().is_none_or(|last| record.value >= last.value)
            })
    });
    let first = Pattern::starting(stages.next().unwrap());
    stages.fold(first, Pattern::then)
}

fn row(timed_out: bool, found: &Match<u8, Record>) -> Row {
    let steps = found.records().map(|(stage, record)| (stage.parse().unwrap(), record.id)).collect();
    (timed_out, found.start.as_micros() / 1_000_000, found.end.as_micros() / 1_000_000, steps)
}

fn rules() -> impl Strategy<Value = Vec<Rule>> {
    let times =
        [(1, 1), (1, 1), (1, 1), (0, 1), (0, UNLIMITED), (1, UNLIMITED), (2, 2), (1, 3), (2, UNLIMITED)];
    let follows = [Follows::Next, Follows::Later, Follows::Later, Follows::Any];
    let parts = (
        1..8_u8,
        prop::bool::weighted(0.3),
        prop::sample::select(times.to_vec()),
        prop::sample::select(follows.to_vec()),
        prop::bool::weighted(0.3),
    );
    prop::collection::vec(parts, 1..=4).prop_map(|parts| {
        let mut has_begun = false;
        let rule = |(values, rises, (least, most), follows, is_absent)| {
            let is_absent = is_absent && has_begun;
            has_begun |= least > 0;
            Rule { values, rises, least, most, follows, is_absent }
        };
        parts.into_iter().map(rule).collect()
    })
}

/// Times drift up from below zero, with ties, disorder and some that are late.
fn splits() -> impl Strategy<Value = Vec<Vec<Record>>> {
    let split = prop::collection::vec((-6..=0_i64, 0..2_u8, 0..3_u8), 0..14);
    prop::collection::vec(split, 1..=2).prop_map(|splits| {
        let records = |(split, parts): (usize, Vec<(i64, u8, u8)>)| {
            let record = |(position, (lag, key, value))| Record {
                id: (split, position),
                second: position as i64 + lag,
                key,
                value,
            };
            parts.into_iter().enumerate().map(record).collect()
        };
        splits.into_iter().enumerate().map(records).collect()
    })
}

fn on_time(split: &[Record]) -> impl Iterator<Item = Record> {
    let is_on_time =
        |record: &Record| split[..record.id.1].iter().all(|seen| record.second >= seen.second - MAX_DELAY);
    split.iter().copied().filter(is_on_time)
}

proptest! {
    #![proptest_config(harness::cases(300))]

    #[test]
    fn matches_and_timeouts_agree_with_brute_force(
        seed: u64,
        rules in rules(),
        splits in splits(),
        within in 1..6_i64,
        overlap in prop::sample::select(vec![Overlap::All, Overlap::All, Overlap::Skip]),
    ) {
        let ran = harness::run(seed, |job| {
            let (send, timed_out) = std::sync::mpsc::channel();
            let matches = job
                .read(Items::in_splits(splits.clone()))
                .event_time(|record| Timestamp::from_secs(record.second), Duration::from_secs(MAX_DELAY as u64))
                .key_by(|record| record.key)
                .pattern(pattern(&rules).within(Duration::from_secs(within as u64)).overlap(overlap))
                .timed_out(move |stream| send.send(stream).unwrap())
                .matches();
            let timed_out = timed_out.recv().unwrap().filter(move |_| overlap == Overlap::All);
            matches.map(|found| row(false, &found)).union(timed_out.map(|found| row(true, &found)))
        });
        let records: Vec<_> = splits.iter().flat_map(|split| on_time(split)).collect();
        let late = splits.concat().len() - records.len();
        let mut rows = ran.rows;
        rows.sort();
        prop_assert_eq!(rows, expected(&rules, within, overlap, records));
        prop_assert_eq!((ran.dead_letters.len(), ran.summary.total.late, ran.state_fields), (late, late as u64, 0));
    }
}

//! Which offsets of a partition are done.
//!
//! A commit gives the first offset that is not. Its metadata says which later ones are, so that whoever gets the
//! partition next repeats none of them: `rb1:OFFSET`, then the lengths of runs, open and done in turn.

use std::collections::VecDeque;
use std::fmt::Write;
use std::ops::Range;

use crate::kafka::metadata_client::Mark;

const FORMAT: &str = "rb1";
/// Brokers take 4,096 bytes by default. The runs that do not fit count as open, and may be handled again.
const LONGEST_NOTE: usize = 4000;

/// Its size follows the number of messages that are held, however many are done behind a stuck one.
#[derive(Debug)]
pub(super) struct Ledger {
    /// The runs that are not done, in order. The last has no end.
    open: VecDeque<Range<u64>>,
    /// Everything below this has been seen, or does not exist.
    next: u64,
}

impl Ledger {
    /// A note that is another program's, or that belongs to another offset, is passed over.
    pub(super) fn from(mark: &Mark) -> Self {
        let open = runs(mark).unwrap_or_else(|| std::iter::once(mark.offset..u64::MAX).collect());
        Self { open, next: mark.offset }
    }

    /// Notes that a message has come, and says whether it is still to be handled.
    pub(super) fn admit(&mut self, offset: u64) -> bool {
        if offset < self.next {
            return false;
        }
        self.skip_to(offset);
        self.next = offset + 1;
        self.is_open(offset)
    }

    /// Notes that no message will come below `offset`, as after compaction. Counts the open offsets that this closes.
    pub(super) fn skip_to(&mut self, offset: u64) -> u64 {
        if offset <= self.next {
            return 0;
        }
        let from = std::mem::replace(&mut self.next, offset);
        self.close(from..offset)
    }

    /// Says whether it was open.
    pub(super) fn finish(&mut self, offset: u64) -> bool {
        self.close(offset..offset + 1) > 0
    }

    pub(super) fn is_open(&self, offset: u64) -> bool {
        self.open[self.place(offset)].contains(&offset)
    }

    /// Whether any message that has come is not done.
    pub(super) fn has_unfinished(&self) -> bool {
        self.open[0].start < self.next
    }

    /// The offset after the last one that is done.
    pub(super) fn frontier(&self) -> u64 {
        self.open[self.open.len() - 1].start
    }

    pub(super) fn mark(&self) -> Mark {
        let mut mark = Mark::at(self.open[0].start);
        if self.open.len() > 1 {
            mark.note = format!("{FORMAT}:{}", mark.offset);
        }
        for (run, following) in self.open.iter().zip(self.open.iter().skip(1)) {
            let written = write!(mark.note, ",{},{}", run.end - run.start, following.start - run.end);
            if written.is_err() || mark.note.len() > LONGEST_NOTE {
                break;
            }
        }
        mark
    }

    /// Of the first run that ends after `offset`.
    fn place(&self, offset: u64) -> usize {
        self.open.partition_point(|run| run.end <= offset)
    }

    fn close(&mut self, offsets: Range<u64>) -> u64 {
        let (mut place, mut count) = (self.place(offsets.start), 0);
        while let Some(run) = self.open.get(place).filter(|run| run.start < offsets.end).cloned() {
            let (before, after) = (run.start..offsets.start, offsets.end..run.end);
            count += run.end.min(offsets.end) - run.start.max(offsets.start);
            match (before.is_empty(), after.is_empty()) {
                (true, true) => drop(self.open.remove(place)),
                (true, false) => self.open[place] = after,
                (false, is_last) => {
                    self.open[place] = before;
                    place += 1;
                    if !is_last {
                        self.open.insert(place, after);
                    }
                }
            }
        }
        count
    }
}

fn runs(mark: &Mark) -> Option<VecDeque<Range<u64>>> {
    let lengths = mark.note.strip_prefix(&format!("{FORMAT}:{},", mark.offset))?.split(',');
    let lengths: Vec<u64> =
        lengths.map(|length| length.parse().ok().filter(|&it| it > 0)).collect::<Option<_>>()?;
    let (mut open, mut start) = (VecDeque::new(), mark.offset);
    for pair in lengths.chunks(2) {
        let end = start.checked_add(pair[0])?;
        open.push_back(start..end);
        start = end.checked_add(*pair.get(1)?).filter(|&start| i64::try_from(start).is_ok())?;
    }
    open.push_back(start..u64::MAX);
    Some(open)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Owners come and go, each reading from the last one's commit a partition in which some offsets are missing.
    #[test]
    fn owners_in_turn_handle_each_message_once() {
        for seed in 0..300 {
            let mut dice = fastrand::Rng::with_seed(seed);
            let log: Vec<u64> = (0..200).filter(|_| dice.u8(..5) > 0).collect();
            let (mut undone, mut mark) = (BTreeSet::from_iter(log.clone()), Mark::at(0));
            while !undone.is_empty() {
                let (mut ledger, mut held) = (Ledger::from(&mark), Vec::new());
                for &offset in log.iter().filter(|&&offset| offset >= mark.offset).take(dice.usize(1..150)) {
                    assert_eq!(ledger.admit(offset), undone.contains(&offset), "seed {seed}");
                    assert!(!ledger.admit(offset), "seed {seed}");
                    held.extend(undone.get(&offset).copied());
                    if !held.is_empty() && dice.bool() {
                        let done = held.swap_remove(dice.usize(..held.len()));
                        assert!(ledger.finish(done) && !ledger.finish(done) && undone.remove(&done));
                    }
                }
                assert_eq!(ledger.has_unfinished(), !held.is_empty(), "seed {seed}");
                mark = ledger.mark();
                assert!(undone.first().is_none_or(|&first| mark.offset <= first), "seed {seed}");
            }
        }
    }

    #[test]
    fn it_stays_small_behind_a_stuck_message() {
        let mut ledger = Ledger::from(&Mark::at(5));
        assert!(ledger.admit(5) && (6..100_000).all(|offset| ledger.admit(offset) && ledger.finish(offset)));
        assert_eq!((ledger.open.len(), ledger.mark()), (2, Mark { offset: 5, note: "rb1:5,1,99994".into() }));
    }

    #[test]
    fn a_note_that_is_too_long_forgets_only_what_is_done() {
        let mut ledger = Ledger::from(&Mark::at(0));
        assert!((0..10_000).all(|offset| ledger.admit(offset) && (offset % 2 == 0 || ledger.finish(offset))));
        let (mark, heir) = (ledger.mark(), Ledger::from(&ledger.mark()));
        assert!(mark.note.len() <= 4096 && !heir.is_open(1) && heir.is_open(9999));
        assert!((0..10_000).step_by(2).all(|offset| heir.is_open(offset)));
    }

    #[test]
    fn a_strange_note_closes_nothing() {
        for note in
            ["", "x", "rb1:4,1,9", "rb2:5,1,9", "rb1:5,1", "rb1:5,0,9", "rb1:5,1,18446744073709551609"]
        {
            assert_eq!(Ledger::from(&Mark { offset: 5, note: note.into() }).mark(), Mark::at(5), "{note}");
        }
    }
}

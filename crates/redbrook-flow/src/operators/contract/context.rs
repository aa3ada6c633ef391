use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use redbrook_core::source::Origins;
use redbrook_core::{
    Cause, DEFAULT_MAX_RECORD_SIZE, DeadLetter, Error, Mask, Origin, Reason, Result, TaskId, Timestamp,
    TooLarge,
};
use tokio::sync::Notify;

use super::{Counts, NodeId, Outgoing, PoolLink};
use crate::budget::MemoryBudget;
use crate::causes::Causes;
use crate::event::Stamp;

/// How many times the size of a record a result may have.
const RECORDS_PER_RESULT: usize = 3;
/// A cause may quote its record.
const LONGEST_CAUSE: usize = 16 << 10;

/// What a job does with a record that cannot be read, evaluated or written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// Sends it to the dead letters, and goes on.
    #[default]
    Reject,
    /// Stops, before committing past it.
    Fail,
}

/// What operators need of the job that runs them.
pub(crate) trait Host: Send + Sync {
    fn on_error(&self) -> OnError;

    fn mask(&self) -> &Mask;

    fn memory(&self) -> &MemoryBudget;

    /// The highest among the job's sources.
    fn max_record_size(&self) -> usize;

    fn mirrors_sink(&self, step: NodeId) -> bool;

    fn only_catches_up(&self) -> bool;

    /// The name of the split with this number in the whole job.
    fn split_name(&self, number: u32) -> Option<SplitName>;

    /// Notes that a replayed dead letter of `task` has become one again.
    fn rejected_again(&self, task: TaskId);

    /// [Books](redbrook_core::store::Coordination::book) some of a step's time, as soon as the store can be reached.
    fn book(self: Arc<Self>, step: String, span: Duration) -> BoxFuture<'static, Result<Duration>>;
}

pub(crate) enum SplitName {
    Known(Arc<str>),
    /// It is in a pool that another worker reads, and this stands in for its name.
    Elsewhere(String),
}

/// What a task's operators share.
pub(crate) struct Context {
    /// Processing time, read once for each round of turns.
    pub now: Timestamp,
    /// In a source's task: the watermark of this split and its peers together.
    pub job_watermark: Timestamp,
    /// Whether the task has just looked for input and found none.
    pub is_dry: bool,
    /// In a source's task: the time up to which the source vouches that it had nothing more.
    pub silent_until: Timestamp,
    /// In a source's task: whether the run only catches up, and has read the split to where it ended.
    pub has_caught_up: bool,
    /// In the task of a pooled source.
    pub pool: Option<Box<PoolLink>>,
    /// The splits whose names the latest dead letters lack, with what stands in for them.
    pub unnamed: BTreeMap<u32, String>,
    /// Whether whatever is in no table must be passed on now: in the last round before a commit and, in a stage that
    /// passes [causes](crate::causes) on, after each batch.
    pub is_committing: bool,
    /// Whether the records of this turn are a slice of a batch, with more to come before any commit.
    pub is_mid_batch: bool,
    /// In a keyed task: the key groups that it owns.
    pub groups: Range<usize>,
    /// The earliest epoch whose input may be behind the records of this turn.
    pub since: u64,
    /// Those of the task's input, with the records at hand, if its stage keeps track of them.
    pub causes: Causes,
    /// Asks for a round of turns, from outside the task.
    pub waker: Arc<Notify>,
    pub memory: MemoryBudget,
    pub counts: Counts,
    /// The results that sinks have refused, and that this task has set aside since its last commit.
    pub refused: u64,
    pub outgoing: Outgoing,
    /// The number of records that came in since this was last taken.
    pub taken: u64,
    /// Whether what is rejected now can be replayed.
    pub can_replay: bool,
    /// The task, while the records at hand are its replayed dead letters.
    pub replaying: Option<TaskId>,
    /// The batch being processed: its split, its records' positions, and where they came from.
    pub batch: Option<(u32, Range<u64>, Box<dyn Origins>)>,
    /// Since the last commit.
    pub dead_letters: Vec<DeadLetter>,
    pub dead_letter_bytes: usize,
    /// How many of them have gone to the job's sink for them. The store gets the rest.
    pub dead_letters_sunk: usize,
    host: Arc<dyn Host>,
}

impl Context {
    pub(crate) fn new(host: Arc<dyn Host>, now: Timestamp, counts: Counts, outgoing: Outgoing) -> Self {
        Self {
            now,
            job_watermark: Timestamp::MIN,
            is_dry: false,
            silent_until: Timestamp::MIN,
            has_caught_up: false,
            pool: None,
            unnamed: BTreeMap::new(),
            is_committing: false,
            is_mid_batch: false,
            groups: 0..0,
            since: 0,
            causes: Causes::default(),
            waker: Arc::default(),
            memory: host.memory().clone(),
            counts,
            refused: 0,
            outgoing,
            taken: 0,
            can_replay: false,
            replaying: None,
            batch: None,
            dead_letters: Vec::new(),
            dead_letter_bytes: 0,
            dead_letters_sunk: 0,
            host,
        }
    }

    /// Whether a step's state must outlast the end of its input, since its sink may be added to later.
    pub(crate) fn mirrors_sink(&self, step: NodeId) -> bool {
        self.host.mirrors_sink(step)
    }

    /// Whether the run stops once it has read what there is, with no end of input and no regard for wake-ups.
    pub(crate) fn only_catches_up(&self) -> bool {
        self.host.only_catches_up()
    }

    /// The size of the largest result that a sink is given.
    pub(crate) fn max_result_size(&self) -> usize {
        self.host.max_record_size().max(DEFAULT_MAX_RECORD_SIZE).saturating_mul(RECORDS_PER_RESULT)
    }

    /// Where a record came from: exactly, while its batch is at hand, and otherwise as nearly as its stamp tells.
    pub(crate) fn origin(
        &mut self,
        stamp: Stamp,
        as_json: impl FnOnce() -> serde_json::Result<Vec<u8>>,
    ) -> Origin {
        if let Some((split, positions, origins)) = &self.batch
            && *split == stamp.split
            && positions.contains(&stamp.position)
        {
            return origins.origin((stamp.position - positions.start) as usize);
        }
        let split = self.host.split_name(stamp.split).map(|name| match name {
            SplitName::Known(name) => name,
            SplitName::Elsewhere(stand_in) => {
                self.unnamed.entry(stamp.split).or_insert(stand_in).as_str().into()
            }
        });
        let place = match split {
            Some(split) if stamp.position >= Stamp::FIRST_REPLAYED => format!("{split}, a replayed record"),
            Some(split) => format!("{split}, record {}", stamp.position + 1),
            None if stamp.time == Timestamp::MIN => "a result".into(),
            None => format!("the result at {}", stamp.time),
        };
        let raw = as_json().unwrap_or_else(|cause| format!("(it has no form in JSON: {cause})").into_bytes());
        Origin { place, raw }
    }

    /// Sends a record to the dead letters. It fails if the job is to stop at a rejected record.
    pub(crate) fn give_up(
        &mut self,
        reason: Reason,
        cause: impl Display,
        origin: Origin,
        step: &str,
    ) -> Result<()> {
        match reason {
            Reason::Late => self.counts.late += 1,
            _ if self.host.on_error() == OnError::Fail => {
                return Err(Error::failed(format!(
                    "{}: {cause}; the job is set to fail on a bad record",
                    origin.place
                )));
            }
            _ => self.counts.rejected += 1,
        }
        if let Some(task) = self.replaying {
            self.host.rejected_again(task);
        }
        // Only the many results of one record, each with a copy of it, can gather so much before a commit.
        let is_crowded = self.dead_letter_bytes > self.max_result_size();
        let limit = if is_crowded { TooLarge::EXCERPT_SIZE } else { self.host.max_record_size() };
        let (truncated, mut cause) = (origin.raw.len() > limit, self.host.mask().hide(cause));
        cause.truncate(cause.floor_char_boundary(LONGEST_CAUSE));
        let mut letter = DeadLetter::new(reason, cause, origin.cut_to(limit), step, self.now);
        letter.truncated = truncated;
        letter.replayable = self.can_replay && reason == Reason::Rejected && !truncated;
        self.dead_letter_bytes +=
            letter.record.len() + letter.record_base64.as_ref().map_or(0, String::len) + letter.cause.len();
        self.dead_letters.push(letter);
        Ok(())
    }

    /// [Gives up](Self::give_up) on a record that its source could not read.
    pub(crate) fn unreadable(&mut self, origin: Origin, cause: &Cause, step: &str) -> Result<()> {
        self.give_up(Reason::Rejected, cause, origin, step)?;
        if let Some(letter) = self.dead_letters.last_mut().filter(|_| cause.is::<TooLarge>()) {
            (letter.truncated, letter.replayable) = (true, false);
        }
        Ok(())
    }

    /// See [`Host::book`].
    pub(crate) fn book(&self, step: &str, span: Duration) -> BoxFuture<'static, Result<Duration>> {
        self.host.clone().book(step.to_owned(), span)
    }

    /// Puts a split's name where its stand-in is in the latest dead letters.
    pub(crate) fn name_split(&mut self, stand_in: &str, name: &str) {
        for DeadLetter { place, .. } in &mut self.dead_letters[self.dead_letters_sunk..] {
            if place.strip_prefix(stand_in).is_some_and(|rest| rest.starts_with(',')) {
                place.replace_range(..stand_in.len(), name);
            }
        }
    }

    /// The dead letters that the job's sink for them has not been given yet.
    pub(crate) fn take_fresh_dead_letters(&mut self) -> impl Iterator<Item = DeadLetter> {
        let ready = if self.unnamed.is_empty() { self.dead_letters.len() } else { self.dead_letters_sunk };
        let sunk = std::mem::replace(&mut self.dead_letters_sunk, ready);
        // Only what the store keeps can be replayed.
        self.dead_letters[sunk..ready].iter_mut().for_each(|letter| letter.replayable = false);
        self.dead_letters[sunk..ready].iter().cloned()
    }
}

use std::fmt;
use std::time::Duration;

use redbrook_core::{Error, Result, Timestamp};

use super::moves::MOST_STAGES;
use super::{Follows, Stage};

const DEFAULT_MAX_PARTIAL_MATCHES: usize = 10_000;

/// Which of the matches that overlap in time are given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overlap {
    /// Every one.
    #[default]
    All,
    /// The one that ends first; of those, the one that starts first; of those, the one with the most records. The
    /// search starts afresh after its end.
    Skip,
}

/// A sequence of [stages](Stage) to look for. Any record may start a match.
///
/// ```
/// # use std::time::Duration;
/// # use redbrook_flow::pattern::{Follows, Pattern, Stage};
/// # struct Login { succeeded: bool }
/// let guessing = Pattern::starting(Stage::new("failures").when(|login: &Login| !login.succeeded).times(3))
///     .then(Stage::new("success").when(|login: &Login| login.succeeded).follows(Follows::Next))
///     .within(Duration::from_secs(60));
/// # guessing.check().unwrap();
/// ```
#[derive(Clone)]
#[must_use]
pub struct Pattern<T> {
    pub(super) stages: Vec<Stage<T>>,
    pub(crate) within: Option<Duration>,
    pub(super) overlap: Overlap,
    pub(super) max_partial_matches: usize,
}

impl<T> Pattern<T> {
    /// A pattern of one stage.
    pub fn starting(first: Stage<T>) -> Self {
        let max_partial_matches = DEFAULT_MAX_PARTIAL_MATCHES;
        Self { stages: vec![first], within: None, overlap: Overlap::default(), max_partial_matches }
    }

    /// Adds a stage at the end.
    pub fn then(mut self, next: Stage<T>) -> Self {
        self.stages.push(next);
        self
    }

    /// The most time from a match's first record to its last, the bound included. A pattern needs it if a stage is
    /// absent, repeats without limit, or follows [`Any`](Follows::Any).
    pub fn within(self, within: Duration) -> Self {
        Self { within: Some(within), ..self }
    }

    /// Which of the matches that overlap are given. The default is all.
    pub fn overlap(self, overlap: Overlap) -> Self {
        Self { overlap, ..self }
    }

    /// The most partial matches that one key may hold, counting the shorter ones that they are built on. The default
    /// is 10,000. A record that would make more still ends and completes what it can, and then goes to the dead
    /// letters, which say how many were not followed.
    pub fn max_partial_matches(self, max_partial_matches: usize) -> Self {
        Self { max_partial_matches, ..self }
    }

    /// Finds the first mistake in it. A job does this before anything runs.
    pub fn check(&self) -> Result<()> {
        let count = self.stages.len();
        let mistake = if count > MOST_STAGES {
            Some(format!("a pattern has {count} stages; use at most {MOST_STAGES}"))
        } else if self.within.is_some_and(|within| within.as_micros() == 0) {
            Some("a pattern's `within` is zero; give it the most time that a match may take".into())
        } else if self.max_partial_matches == 0 {
            Some("a pattern's `max_partial_matches` is 0; use at least 1".into())
        } else {
            (0..count).find_map(|index| {
                Some(format!("the stage `{}` {}", self.stages[index].name, self.mistake_at(index)?))
            })
        };
        mistake.map_or(Ok(()), |mistake| Err(Error::invalid(mistake)))
    }

    fn mistake_at(&self, index: usize) -> Option<&'static str> {
        let (earlier, stage) = (&self.stages[..index], &self.stages[index]);
        let takes_one = (stage.least, stage.most) == (1, Some(1));
        Some(if earlier.iter().any(|other| other.name == stage.name) {
            "comes twice; give each stage a name of its own"
        } else if stage.most.is_some_and(|most| most < stage.least.max(1)) {
            "can take no record; give it a count from 1, or a range from low to high"
        } else if stage.is_absent && !takes_one {
            "is absent, so it cannot repeat or be optional; leave out its count"
        } else if stage.is_absent && !earlier.iter().any(Stage::is_required) {
            "is absent, and nothing marks when that begins; put a stage that is not optional before it"
        } else if self.within.is_some() {
            return None;
        } else if stage.is_absent {
            "is absent, so the pattern needs `within`, to say for how long"
        } else if stage.most.is_none() {
            "repeats without limit, so the pattern needs `within`"
        } else if stage.follows == Follows::Any && (index > 0 || stage.most > Some(1)) {
            "follows `any`, which waits for ever, so the pattern needs `within`"
        } else {
            return None;
        })
    }

    /// The last time that a match can reach from `start`.
    pub(super) fn deadline(&self, start: Timestamp) -> Timestamp {
        self.within.map_or(Timestamp::MAX, |within| start + within)
    }
}

impl<T> fmt::Display for Pattern<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stages.iter().try_for_each(|stage| write!(f, "{stage}, "))?;
        self.within.iter().try_for_each(|within| write!(f, "within {within:?}, "))?;
        f.write_str(if self.overlap == Overlap::Skip { "skip overlaps" } else { "all overlaps" })
    }
}

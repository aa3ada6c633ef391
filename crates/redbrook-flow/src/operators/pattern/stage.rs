use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use redbrook_core::Cause;

use super::SoFar;

type Condition<T> = Arc<dyn Fn(&T) -> Result<bool, Cause> + Send + Sync>;
type Relation<T> = Arc<dyn Fn(&T, &SoFar<'_, T>) -> Result<bool, Cause> + Send + Sync>;

/// How each record of a stage is chosen, after the record before it in the match.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Follows {
    /// The key's very next record, which must fit: strict contiguity.
    Next,
    /// The first that fits: relaxed contiguity.
    #[default]
    Later,
    /// Each that fits, in a match of its own: non-deterministic relaxed contiguity.
    Any,
}

/// One part of a [`Pattern`](super::Pattern): which records fit it, and how many it takes.
#[derive(Clone)]
#[must_use]
pub struct Stage<T> {
    pub(super) name: Arc<str>,
    pub(super) least: u32,
    /// `None` is no limit.
    pub(super) most: Option<u32>,
    pub(super) follows: Follows,
    pub(super) is_absent: bool,
    conditions: Vec<Condition<T>>,
    relations: Vec<Relation<T>>,
}

impl<T> Stage<T> {
    /// A stage that takes one record. Any record fits it until it is given a condition.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self {
            name: name.into(),
            least: 1,
            most: Some(1),
            follows: Follows::default(),
            is_absent: false,
            conditions: Vec::new(),
            relations: Vec::new(),
        }
    }

    /// A stage that takes no record: none that fits it may come between the stages around it or, if it is last,
    /// until [`within`](super::Pattern::within) runs out. With [`Follows::Next`] it looks at only the very next one.
    pub fn absent(name: impl Into<Arc<str>>) -> Self {
        Self { is_absent: true, ..Self::new(name) }
    }

    /// Adds a condition on the record alone. It is asked at most once for each record.
    pub fn when(self, fits: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.try_when(move |record| Ok::<_, Cause>(fits(record)))
    }

    /// Adds a condition on the record and the match so far. It is asked for each partial match that waits for this
    /// stage, and only about records that pass [`when`](Self::when).
    pub fn when_after(self, fits: impl Fn(&T, &SoFar<'_, T>) -> bool + Send + Sync + 'static) -> Self {
        self.try_when_after(move |record, so_far| Ok::<_, Cause>(fits(record, so_far)))
    }

    /// Like [`when`](Self::when). An error sends the record to the dead letters, and the pattern does not see it.
    pub fn try_when<E: Into<Cause>>(
        mut self,
        fits: impl Fn(&T) -> Result<bool, E> + Send + Sync + 'static,
    ) -> Self {
        self.conditions.push(Arc::new(move |record| fits(record).map_err(Into::into)));
        self
    }

    /// Like [`when_after`](Self::when_after). An error sends the record to the dead letters, and the pattern does
    /// not see it.
    pub fn try_when_after<E: Into<Cause>>(
        mut self,
        fits: impl Fn(&T, &SoFar<'_, T>) -> Result<bool, E> + Send + Sync + 'static,
    ) -> Self {
        self.relations.push(Arc::new(move |record, so_far| fits(record, so_far).map_err(Into::into)));
        self
    }

    /// Takes exactly so many records: `{n}`.
    pub fn times(self, times: u32) -> Self {
        self.repeats(times..=times)
    }

    /// Takes any number of records in a range: `2..=4` is `{2,4}`, `1..` is `+`, and `0..` is `*`.
    pub fn repeats(self, range: impl RangeBounds<u32>) -> Self {
        let least = match range.start_bound() {
            Bound::Included(&least) => least,
            Bound::Excluded(below) => below.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let most = match range.end_bound() {
            Bound::Included(&most) => Some(most),
            Bound::Excluded(above) => Some(above.saturating_sub(1)),
            Bound::Unbounded => None,
        };
        Self { least, most, ..self }
    }

    /// Takes one record or none: `?`.
    pub fn optional(self) -> Self {
        self.repeats(0..=1)
    }

    /// How each of its records is chosen. The default is [`Follows::Later`].
    pub fn follows(self, follows: Follows) -> Self {
        Self { follows, ..self }
    }

    pub(super) fn is_required(&self) -> bool {
        !self.is_absent && self.least > 0
    }

    pub(super) fn fits(&self, record: &T) -> Result<bool, Cause> {
        all_hold(self.conditions.iter().map(|fits| fits(record)))
    }

    pub(super) fn fits_after(&self, record: &T, so_far: &SoFar<'_, T>) -> Result<bool, Cause> {
        all_hold(self.relations.iter().map(|fits| fits(record, so_far)))
    }
}

fn all_hold(mut answers: impl Iterator<Item = Result<bool, Cause>>) -> Result<bool, Cause> {
    answers.find(|answer| !matches!(answer, Ok(true))).unwrap_or(Ok(true))
}

impl<T> fmt::Display for Stage<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let follows = match self.follows {
            Follows::Next => "next",
            Follows::Later => "later",
            Follows::Any => "any",
        };
        write!(f, "{follows} {}{}", if self.is_absent { "no " } else { "" }, self.name)?;
        match (self.least, self.most) {
            (1, Some(1)) => Ok(()),
            (least, Some(most)) => write!(f, "{{{least},{most}}}"),
            (least, None) => write!(f, "{{{least},}}"),
        }
    }
}

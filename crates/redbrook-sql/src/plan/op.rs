//! What a node does.

use std::sync::Arc;
use std::time::Duration;

use redbrook_flow::trigger::Every;
use redbrook_flow::{Bloom, TimeZone, Ttl};
use smol_str::SmolStr;

use super::{EquiJoin, EventTime, Join, Lookup, Match, Over, TopN};
use crate::aggregate::Grouping;
use crate::expr::Expression;
use crate::projection::Projection;
use crate::schema::{FieldSet, Schema, Type};
use crate::value::Record;

/// A scan and values have no input, joins, lookups and unions have two, and the others one.
#[derive(Clone)]
pub enum Op {
    Scan(Scan),
    Filter(Arc<Expression>),
    /// Makes a new record of each one.
    Project(Projection),
    /// Adds or replaces fields, one after another, so that each may use those before it.
    Extend(Vec<(SmolStr, Arc<Expression>)>),
    /// Gives a record for each item of the list in this field, with the item in the list's place.
    Unnest(SmolStr),
    Dedupe(Dedupe),
    RateLimit(RateLimit),
    Running(Running),
    Window(Window),
    Join(Join),
    Lookup(Lookup),
    Match(Match),
    /// Constant rows.
    Values(Arc<Schema>, Arc<[Record]>),
    /// The rows that change events leave, by the fields of their key.
    Table(Vec<SmolStr>),
    /// The rows of two inputs that have the same fields.
    Union,
    /// Puts the fields of the objects in these fields in their places.
    Spread(Vec<SmolStr>),
    Panes(Panes),
    /// Moves each record's event time on to the last microsecond before this time, plus so much.
    Postpone(Arc<Expression>, Duration),
    /// A row for each group, which is kept up to date. With no key it has one row, even of no records.
    Group(Grouping),
    EquiJoin(EquiJoin),
    TopN(TopN),
    Over(Over),
    Expire(Expire),
    Sink(Sink),
}

impl Op {
    /// Whether what it takes crosses a shuffle or waits in its state.
    pub fn carries(&self) -> bool {
        !matches!(
            self,
            Self::Scan(_)
                | Self::Filter(_)
                | Self::Project(_)
                | Self::Extend(_)
                | Self::Unnest(_)
                | Self::Values(..)
                | Self::Union
                | Self::Spread(_)
                | Self::Panes(_)
                | Self::Postpone(..)
                | Self::Sink(_)
        )
    }

    /// For a step that follows changes, an expression that would make a retraction differ from its row.
    pub(super) fn volatile(&self) -> Option<&Arc<Expression>> {
        match self {
            Self::Filter(condition) => Some(condition).filter(|it| it.is_volatile()),
            Self::Project(projection) => {
                projection.fields().map(|(_, value)| value).find(|it| it.is_volatile())
            }
            Self::Extend(fields) => fields.iter().map(|(_, value)| value).find(|it| it.is_volatile()),
            _ => None,
        }
    }

    /// How many of its first inputs can take no row back.
    pub(super) fn inputs_that_must_append(&self) -> usize {
        match self {
            Self::Join(_) => 2,
            Self::Dedupe(_) | Self::RateLimit(_) | Self::Running(_) | Self::Window(_) => 1,
            Self::Lookup(_) | Self::Match(_) | Self::Table(_) | Self::Postpone(..) => 1,
            _ => 0,
        }
    }
}

#[derive(Clone)]
pub struct Scan {
    pub source: usize,
    /// What to call the source.
    pub name: String,
    pub schema: Arc<Schema>,
    pub time: EventTime,
    /// The fields that are decoded whether or not they are read, since a value of the wrong type rejects its record.
    pub declared: Vec<SmolStr>,
    /// The fields to decode.
    pub fields: FieldSet,
}

#[derive(Clone)]
pub struct Sink {
    pub sink: usize,
    /// What to call it.
    pub name: String,
    /// What it reads of each record.
    pub fields: FieldSet,
    /// Whether it keeps rows by key. The job then has a copy of those that can change.
    pub keeps_rows: bool,
}

/// Gives a record for each tumbling or hopping window that its `time` is in, with that window's bounds.
#[derive(Clone)]
pub struct Panes {
    pub(crate) time: Arc<Expression>,
    pub(crate) size: Duration,
    pub(crate) every: Duration,
    pub(crate) bounds: [SmolStr; 2],
}

/// Has each row for as long as the clock is at or after every time in `from`, and before every one in `until`. If one of them
/// is null, it never has the row.
#[derive(Clone)]
pub struct Expire {
    pub(crate) from: Vec<Arc<Expression>>,
    pub(crate) until: Vec<Arc<Expression>>,
}

/// Drops the records that repeat a key too soon.
#[derive(Clone)]
pub struct Dedupe {
    pub by: Projection,
    pub within: Duration,
    pub bloom: Option<Bloom>,
}

/// Slows the job, and drops nothing.
#[derive(Clone)]
pub enum RateLimit {
    /// The job's own pace, which needs no call for each record.
    Paced { per_second: f64 },
    /// Each record waits for a permit of its key.
    Keyed { by: Projection, limiter: usize },
}

/// Gives, for each record, its key's aggregates so far.
#[derive(Clone)]
pub struct Running {
    pub grouping: Grouping,
    pub ttl: Option<Ttl>,
}

/// Gives aggregates for each key and stretch of time.
#[derive(Clone)]
pub struct Window {
    pub kind: WindowKind,
    pub by_clock: bool,
    pub lateness: Duration,
    pub emit: Option<Every>,
    /// Its own fields are those of [`WindowKind::fields`].
    pub grouping: Grouping,
}

#[derive(Clone)]
pub enum WindowKind {
    /// A tumble if `every` is `size`.
    Hop {
        size: Duration,
        every: Duration,
        offset: Duration,
        zone: Option<TimeZone>,
    },
    Session {
        gap: Duration,
    },
    Count(u64),
}

impl WindowKind {
    pub(crate) const START: SmolStr = SmolStr::new_inline("window_start");
    pub(crate) const END: SmolStr = SmolStr::new_inline("window_end");

    pub fn has_bounds(&self) -> bool {
        !matches!(self, Self::Count(_))
    }

    /// What a row has between its key and its aggregates. `timing` names a field that says which of a window's rows it is.
    pub fn fields(&self, timing: Option<SmolStr>) -> Vec<(SmolStr, Type)> {
        let bounds = [Self::START, Self::END].map(|name| (name, Type::Timestamp));
        bounds
            .into_iter()
            .filter(|_| self.has_bounds())
            .chain(timing.map(|name| (name, Type::String)))
            .collect()
    }
}

//! What is known of the records that a node gives.

use std::sync::Arc;

use serde::Serialize;
use smol_str::SmolStr;

use super::{Join, JoinKind, Lookup, Match, Op, Over, Pace, TopN, Window, WindowKind};
use crate::projection::Projection;
use crate::schema::{Schema, Type};

#[derive(Clone, PartialEq)]
pub struct Properties {
    pub schema: Arc<Schema>,
    /// The columns that tell its rows apart, if any are known to. With none listed there is one row.
    pub key: Option<Vec<SmolStr>>,
    pub time: EventTime,
    pub changelog: Changelog,
    /// Whether every record has exactly the schema's fields, in their order.
    pub(crate) is_uniform: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EventTime {
    None,
    /// Records have one, but no column holds it.
    Hidden,
    Column(SmolStr),
}

/// Whether a record can take the place of an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Changelog {
    /// Each row is final.
    Append,
    /// A row may come again, with newer values.
    Upsert,
    /// Each record is an event that says how a table has changed.
    Events,
    /// Rows are added and taken back, each with a weight.
    Retract,
}

impl Changelog {
    pub(super) fn of(appends: bool) -> Self {
        if appends { Self::Append } else { Self::Retract }
    }
}

impl Op {
    pub(super) fn output(&self, inputs: &[&Properties]) -> Properties {
        let input = || inputs[0].clone();
        match self {
            Self::Scan(scan) => Properties {
                schema: Arc::clone(&scan.schema),
                key: None,
                time: scan.time.clone(),
                changelog: if scan.schema.is_of_changes() { Changelog::Events } else { Changelog::Append },
                is_uniform: false,
            },
            Self::Filter(_) | Self::Dedupe(_) | Self::RateLimit(_) | Self::Sink(_) => input(),
            Self::Project(projection) => inputs[0].projected(projection),
            Self::Extend(fields) => {
                fields.iter().fold(input(), |output, (name, expression)| output.with(name, expression.ty()))
            }
            Self::Unnest(name) => {
                let item = inputs[0].schema.field(name).map_or(Type::Any, |list| list.item());
                Properties { key: None, ..input().with(name, &item) }
            }
            Self::Running(running) => {
                let key = running.grouping.by().names().as_slice().into();
                Properties::made(
                    running.grouping.schema(),
                    Some(key),
                    input().time.hidden(),
                    Changelog::Upsert,
                )
            }
            Self::Window(window) => window.output(),
            Self::Join(Join { pairing, kind, .. }) => Properties {
                key: None,
                time: EventTime::Hidden,
                changelog: inputs[0].changelog.max(inputs[1].changelog),
                // A right record with no partner has no other fields.
                is_uniform: inputs[0].is_uniform && matches!(kind, JoinKind::Inner | JoinKind::Left),
                ..input().with(&pairing.alias, &pairing.ty)
            },
            Self::Lookup(Lookup { pairing, .. }) => input().with(&pairing.alias, &pairing.ty),
            Self::Match(pattern) => {
                Properties::made(pattern.row(), None, EventTime::Column(Match::END), Changelog::Append)
            }
            Self::Values(schema, rows) => {
                Properties::made(schema, (rows.len() <= 1).then(Vec::new), EventTime::None, Changelog::Append)
            }
            Self::Table(key) => {
                Properties { key: Some(key.clone()), changelog: Changelog::Retract, ..input() }
            }
            Self::Union => inputs[0].united(inputs[1]),
            Self::Spread(objects) => Properties {
                schema: inputs[0].schema.spread(objects).into(),
                key: None,
                time: input().time.hidden(),
                is_uniform: false,
                ..input()
            },
            Self::Panes(panes) => {
                let output = panes.bounds.iter().fold(input(), |it, name| it.with(name, &Type::Timestamp));
                Properties { key: output.key.clone().filter(|_| panes.size == panes.every), ..output }
            }
            Self::Postpone(..) => Properties { time: EventTime::Hidden, ..input() },
            Self::Group(grouping) => {
                let key = grouping.by().names().as_slice();
                // The first record of each key is all that `distinct` needs.
                let appends = !inputs[0].changes() && !key.is_empty() && !grouping.has_aggregates();
                Properties::made(grouping.schema(), Some(key.into()), EventTime::None, Changelog::of(appends))
            }
            Self::EquiJoin(join) => join.output(inputs[0], inputs[1]),
            Self::TopN(TopN { partitioning, ranking, skip, last, place }) => {
                let mut output = place.iter().fold(input(), |output, name| output.with(name, &Type::Int));
                if *ranking == super::Ranking::RowNumber
                    && (last.saturating_sub(*skip) <= 1 || place.is_some())
                {
                    let by = partitioning.by.fields().map(|(_, part)| part.field().cloned());
                    let place = place.clone().filter(|_| last.saturating_sub(*skip) > 1).map(Some);
                    output.key = by.chain(place).collect::<Option<_>>().or(output.key);
                }
                output.at(partitioning.pace)
            }
            Self::Over(Over { partitioning, calls }) => {
                calls.iter().fold(input(), |it, (name, call)| it.with(name, call.ty())).at(partitioning.pace)
            }
            Self::Expire(_) => input().at(Pace::Changing),
        }
    }
}

impl Properties {
    /// Whether its rows have weights, and can be taken back.
    pub fn changes(&self) -> bool {
        self.changelog == Changelog::Retract
    }

    fn at(self, pace: Pace) -> Self {
        match pace {
            Pace::Changing => Self { time: EventTime::None, changelog: Changelog::Retract, ..self },
            Pace::Closing | Pace::InEventTime => self,
        }
    }

    fn united(&self, other: &Self) -> Self {
        let mut schema = (*self.schema).clone();
        for name in self.schema.names() {
            let types = self.schema.field(name).ok().zip(other.schema.field(name).ok());
            schema.set(name, types.and_then(|(own, other)| own.either(&other)).unwrap_or(Type::Any));
        }
        let appends = !self.changes() && !other.changes();
        let time = match (&self.time, &other.time) {
            (EventTime::None, _) | (_, EventTime::None) => EventTime::None,
            _ if !appends => EventTime::None,
            (own, other) if own == other => own.clone(),
            _ => EventTime::Hidden,
        };
        Self::made(&schema, None, time, Changelog::of(appends))
    }

    /// Of records that a node makes anew.
    pub(super) fn made(
        schema: &Schema,
        key: Option<Vec<SmolStr>>,
        time: EventTime,
        changelog: Changelog,
    ) -> Self {
        Self { schema: Arc::new(schema.clone()), key, time, changelog, is_uniform: true }
    }

    fn projected(&self, projection: &Projection) -> Self {
        let renamed = |name| projection.name_of(name).cloned();
        let key = self.key.as_ref().and_then(|key| key.iter().map(renamed).collect());
        let time = match &self.time {
            EventTime::Column(name) => renamed(name).map_or(EventTime::Hidden, EventTime::Column),
            other => other.clone(),
        };
        Self::made(&projection.schema(), key, time, self.changelog)
    }

    /// With a field added or replaced.
    fn with(mut self, name: &SmolStr, ty: &Type) -> Self {
        Arc::make_mut(&mut self.schema).set(name, ty.clone());
        self.key = self.key.filter(|key| !key.contains(name));
        if self.time == EventTime::Column(name.clone()) {
            self.time = EventTime::Hidden;
        }
        self
    }
}

impl EventTime {
    fn hidden(self) -> Self {
        if self == Self::None { Self::None } else { Self::Hidden }
    }
}

impl Window {
    fn output(&self) -> Properties {
        let by = self.grouping.by().names().as_slice().iter().cloned();
        // A session that has given an early row can still grow at its start.
        let has_key = match self.kind {
            WindowKind::Hop { .. } => true,
            WindowKind::Session { .. } => self.emit.is_none(),
            WindowKind::Count(_) => false,
        };
        let comes_again = self.emit.is_some() || !self.lateness.is_zero();
        Properties::made(
            self.grouping.schema(),
            (has_key && self.grouping.schema().lists(&WindowKind::START))
                .then(|| by.chain([WindowKind::START]).collect()),
            if self.kind.has_bounds() && !self.by_clock { EventTime::Hidden } else { EventTime::None },
            if comes_again { Changelog::Upsert } else { Changelog::Append },
        )
    }
}

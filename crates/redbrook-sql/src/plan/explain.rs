//! A plan in a user's words.

use std::fmt;
use std::time::Duration;

use jiff::SignedDuration;
use serde::Serialize;
use smol_str::SmolStr;

use super::{
    Changelog, EquiJoin, EquiJoinKind, EventTime, Expire, Match, Node, NodeId, Op, Over, Pace, Pairing,
    Panes, Partitioning, PerNode, Plan, RateLimit, TopN, Window, WindowKind,
};
use crate::projection::Projection;

/// A job's logical plan, to show as text or as JSON.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Explanation {
    /// Each after its inputs. They are numbered from 1.
    pub nodes: Vec<ExplainedNode>,
}

/// One node of a plan.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ExplainedNode {
    /// Such as `scan` or `join`.
    pub kind: &'static str,
    /// The `id` that the job gives it.
    pub id: Option<String>,
    /// Its settings, as text for people.
    pub detail: String,
    pub inputs: Vec<ExplainedInput>,
    /// The fields that its records are known to have.
    pub columns: Vec<SmolStr>,
    /// Whether they may have others.
    pub has_other_columns: bool,
    /// The columns that tell its rows apart.
    pub key: Option<Vec<SmolStr>>,
    pub has_event_time: bool,
    /// The column that holds the event time.
    pub time_column: Option<SmolStr>,
    pub changelog: Changelog,
    /// What its state holds, if that grows for as long as the job runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub growing_state: Option<&'static str>,
    #[serde(skip)]
    carries: bool,
}

/// Where a node's records come from.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ExplainedInput {
    /// The number of the node that gives them.
    pub from: usize,
    /// The fields that they keep on the way, unless they keep all.
    pub carried: Option<Vec<SmolStr>>,
}

impl Plan {
    pub fn explain(&self) -> Explanation {
        let (live, mut numbers) = (self.live(), self.per_node());
        (1..).zip(&live).for_each(|(number, &node)| numbers[node] = number);
        let explained = |Node { id, op, inputs, output, .. }: &Node| {
            let (kind, detail) = op.describe();
            let inputs = inputs.iter();
            ExplainedNode {
                kind,
                id: id.clone(),
                detail,
                inputs: inputs
                    .clone()
                    .map(|it| ExplainedInput { from: numbers[it.from], carried: it.carried.clone() })
                    .collect(),
                columns: output.schema.names().cloned().collect(),
                has_other_columns: output.schema.all_names().is_none(),
                key: output.key.clone(),
                has_event_time: output.time != EventTime::None,
                time_column: if let EventTime::Column(name) = &output.time {
                    Some(name.clone())
                } else {
                    None
                },
                changelog: output.changelog,
                growing_state: op.growing_state(inputs.clone().any(|it| self[it.from].output.changes())),
                carries: op.carries(),
            }
        };
        Explanation { nodes: live.iter().map(|&node| explained(&self[node])).collect() }
    }

    /// A hash of each node and of all that leads to it. State that rows are taken back from fits no other plan.
    pub(crate) fn fingerprints(&self) -> PerNode<u64> {
        let mut fingerprints = self.per_node();
        for node in self.ids() {
            let inputs = self[node].inputs.iter().map(|input| (fingerprints[input.from], &input.carried));
            let described = match &self[node].op {
                Op::Scan(scan) => ("scan", scan.name.clone()),
                op => op.describe(),
            };
            let text = serde_json::to_vec(&(described, Vec::from_iter(inputs))).unwrap_or_default();
            fingerprints[node] = xxhash_rust::xxh3::xxh3_64(&text);
        }
        fingerprints
    }

    /// A hash of the node and of all that leads to it.
    pub fn fingerprint(&self, node: NodeId) -> u64 {
        self.fingerprints()[node]
    }
}

impl Op {
    fn describe(&self) -> (&'static str, String) {
        match self {
            Self::Scan(scan) if scan.fields.whole => ("scan", format!("{}, decoding every field", scan.name)),
            Self::Scan(scan) => ("scan", format!("{}, decoding {}", scan.name, list(&scan.fields.names))),
            Self::Filter(condition) => ("filter", condition.to_string()),
            Self::Project(projection) => ("select", projection.to_string()),
            Self::Extend(fields) => {
                ("set", list(fields.iter().map(|(name, value)| format!("{name}: {value}"))))
            }
            Self::Unnest(name) => ("explode", name.to_string()),
            Self::Dedupe(dedupe) => ("dedupe", format!("by {} within {}", dedupe.by, length(dedupe.within))),
            Self::RateLimit(RateLimit::Paced { per_second }) => {
                ("rate_limit", format!("{per_second} a second"))
            }
            Self::RateLimit(RateLimit::Keyed { by, .. }) => ("rate_limit", format!("by {by}")),
            Self::Running(running) => ("running", running.grouping.to_string()),
            Self::Window(window) => ("window", format!("{} {}", window.describe(), window.grouping)),
            Self::Join(join) => {
                let kind = format!("{:?}", join.kind).to_lowercase();
                let reach = format!(", from {} before to {} after", length(join.before), length(join.after));
                ("join", join.pairing.describe(&kind, &reach))
            }
            Self::Lookup(lookup) => {
                let kind = if lookup.keeps_unmatched { "left" } else { "inner" };
                (
                    "lookup",
                    lookup.pairing.describe(kind, if lookup.changes { ", in change events" } else { "" }),
                )
            }
            Self::Match(pattern) => ("match", pattern.describe()),
            Self::Values(_, rows) => {
                ("values", list(rows.iter().map(|row| crate::value::Value::object(row.clone()))))
            }
            Self::Table(key) => ("table", format!("the rows that the changes leave, by {}", list(key))),
            Self::Union => ("union", "all".into()),
            Self::Spread(objects) => ("spread", list(objects)),
            Self::Panes(Panes { time, size, every, bounds }) => {
                ("panes", format!("{} of {time}, as {}", hop(*size, *every), list(bounds)))
            }
            Self::Postpone(time, more) if more.is_zero() => ("postpone", format!("until {time}")),
            Self::Postpone(time, more) => ("postpone", format!("until {} after {time}", length(*more))),
            Self::Group(grouping) => ("group", grouping.to_string()),
            Self::EquiJoin(join) => ("join", join.describe()),
            Self::TopN(TopN { partitioning, ranking, skip, last, place }) => {
                let place = place.as_ref().map(|name| format!(" as {name}")).unwrap_or_default();
                let last = if *last == u64::MAX { "the last".into() } else { last.to_string() };
                let first = skip.saturating_add(1);
                ("top", format!("{first} to {last} by {}{place} {}", ranking.name(), partitioning.describe()))
            }
            Self::Over(Over { partitioning, calls }) => {
                let calls = list(calls.iter().map(|(name, call)| format!("{name}: {call}")));
                ("over", format!("{calls} {}", partitioning.describe()))
            }
            Self::Expire(Expire { from, until }) => {
                let bounds = [("from", from), ("until", until)].into_iter().filter(|it| !it.1.is_empty());
                let bounds = Vec::from_iter(bounds.map(|(word, times)| format!("{word} {}", list(times))));
                ("expire", format!("keeping rows by the clock, {}", bounds.join(" and ")))
            }
            Self::Sink(sink) => ("sink", sink.name.clone()),
        }
    }

    fn growing_state(&self, takes_changes: bool) -> Option<&'static str> {
        Some(match self {
            Self::Table(_) => "every row of the table",
            Self::Sink(sink) if sink.keeps_rows && takes_changes => "every row of the result",
            Self::Group(grouping) if !grouping.by().is_empty() => "an entry for each group",
            Self::EquiJoin(EquiJoin { bounds: None, .. }) => "every row of both inputs",
            Self::TopN(TopN { partitioning: Partitioning { pace: Pace::Changing, by, .. }, .. }) => {
                match (takes_changes, by.is_empty()) {
                    (true, _) => "every row of its input",
                    (false, false) => "the first rows of each partition",
                    (false, true) => return None,
                }
            }
            Self::Over(Over { partitioning: Partitioning { pace, by, .. }, .. }) => match pace {
                Pace::Changing => "every row of its input",
                Pace::InEventTime if !by.is_empty() => "the last frame of each partition",
                Pace::InEventTime | Pace::Closing => return None,
            },
            _ => return None,
        })
    }
}

impl EquiJoin {
    fn describe(&self) -> String {
        let kind = match &self.kind {
            EquiJoinKind::Mark(name) => format!("marking matches in {name},"),
            kind => format!("{kind:?}").to_lowercase(),
        };
        let equalities = self.pairing.left.0.iter().zip(&*self.pairing.right.0);
        let equalities = equalities.map(|(left, right)| format!("{} = {}", left.field, right.field));
        let mut on = Vec::from_iter(equalities.chain(self.condition.iter().map(|it| it.0.to_string())));
        on.extend(on.is_empty().then(|| "true".into()));
        let reach = self
            .bounds
            .map(|(before, after)| format!(", from {} before to {} after", length(before), length(after)));
        format!("{kind} on {}{}", on.join(" and "), reach.unwrap_or_default())
    }
}

impl Partitioning {
    fn describe(&self) -> String {
        let pace = match self.pace {
            Pace::Changing => "",
            Pace::Closing => ", as each window closes",
            Pace::InEventTime => ", in event time",
        };
        format!("within {}, ordered by {}{pace}", self.by, list(&self.order))
    }
}

fn hop(size: Duration, every: Duration) -> String {
    match size == every {
        true => format!("tumble {}", length(size)),
        false => format!("hop {} every {}", length(size), length(every)),
    }
}

impl Window {
    fn describe(&self) -> String {
        let kind = match self.kind {
            WindowKind::Hop { size, every, .. } => hop(size, every),
            WindowKind::Session { gap } => format!("session {}", length(gap)),
            WindowKind::Count(records) => format!("count {records}"),
        };
        if self.by_clock { kind + " of processing time" } else { kind }
    }
}

impl Pairing {
    fn describe(&self, kind: &str, more: &str) -> String {
        let on = self.left.0.iter().zip(&*self.right.0);
        let on: Vec<_> =
            on.map(|(left, right)| format!("{} = {}.{}", left.field, self.alias, right.field)).collect();
        format!("{kind} on {}{more}{}", on.join(" and "), selecting(self.fused.as_ref()))
    }
}

impl Match {
    fn describe(&self) -> String {
        let stages = self.stages.iter().map(|stage| {
            let condition = stage.condition.as_ref().map(|condition| format!(": {condition}"));
            format!(
                "{}{}{}",
                if stage.is_absent { "no " } else { "" },
                stage.name,
                condition.unwrap_or_default()
            )
        });
        let within = self.within.map(|within| format!(" within {}", length(within))).unwrap_or_default();
        format!("{} by {}{within}{}", list(stages), self.by, selecting(self.fused.as_ref()))
    }
}

fn selecting(fused: Option<&Projection>) -> String {
    fused.map(|projection| format!(", selecting {projection}")).unwrap_or_default()
}

fn list(items: impl IntoIterator<Item: ToString>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}

fn length(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX)).replace(' ', "")
}

impl ExplainedNode {
    fn gives(&self) -> String {
        let others = self.has_other_columns.then_some("…");
        let mut text = list(self.columns.iter().map(SmolStr::as_str).chain(others));
        text.extend(self.key.iter().map(|key| format!(", key {}", list(key))));
        text += &match (&self.time_column, self.has_event_time) {
            (Some(column), _) => format!(", event time in {column}"),
            (None, true) => ", with event time".into(),
            (None, false) => String::new(),
        };
        text + match self.changelog {
            Changelog::Append => ", append-only",
            Changelog::Upsert => ", with updates",
            Changelog::Events | Changelog::Retract => ", with updates and deletes",
        }
    }
}

/// A line for each node. Below it come its inputs, unless it simply reads the line above, and what it gives, if that is new.
impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, node) in (1..).zip(&self.nodes) {
            let id = node.id.as_ref().map(|id| format!(" (id {id})")).unwrap_or_default();
            writeln!(f, "  {number}: {} {}{id}", node.kind, node.detail)?;
            for ExplainedInput { from, carried } in &node.inputs {
                match carried {
                    Some(fields) => writeln!(f, "       from {from}, carrying {}", list(fields))?,
                    None if node.carries => writeln!(f, "       from {from}, carrying every field")?,
                    None if from + 1 != number => writeln!(f, "       from {from}")?,
                    None => {}
                }
            }
            let gives = node.gives();
            if node.kind != "sink"
                && node.inputs.first().is_none_or(|input| self.nodes[input.from - 1].gives() != gives)
            {
                writeln!(f, "       gives {gives}")?;
            }
            node.growing_state.iter().try_for_each(|state| writeln!(f, "       state grows: {state}"))?;
        }
        Ok(())
    }
}

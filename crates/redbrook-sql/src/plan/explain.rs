//! A plan in a user's words.

use std::fmt;
use std::time::Duration;

use jiff::SignedDuration;
use serde::Serialize;
use smol_str::SmolStr;

use super::{Changelog, EventTime, Match, Node, Op, Pairing, Plan, RateLimit, Window, WindowKind};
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
                carries: op.carries(),
            }
        };
        Explanation { nodes: live.iter().map(|&node| explained(&self[node])).collect() }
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
            Self::Sink(sink) => ("sink", sink.name.clone()),
        }
    }
}

impl Window {
    fn describe(&self) -> String {
        let kind = match self.kind {
            WindowKind::Hop { size, every, .. } if size == every => format!("tumble {}", length(size)),
            WindowKind::Hop { size, every, .. } => format!("hop {} every {}", length(size), length(every)),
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
            Changelog::Retract => ", with updates and deletes",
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
        }
        Ok(())
    }
}

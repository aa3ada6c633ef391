//! Turns a plan into operators of the typed API, with [`Record`] as their element type. Each kind of node has a file.
//! What crosses a shuffle or waits in state is a packed [`Row`].
//!
//! Operators with no id are numbered by kind, and the numbers name stored state and appear in dead letters. So which
//! operators a node adds, and in which order, is part of what a job stores.

mod dedupe;
mod equi_join;
mod expire;
mod group;
mod join;
mod keyed;
mod lookup;
mod match_key;
mod over;
mod pairing;
mod panes;
mod pattern;
mod project;
mod rate_limit;
mod rows;
mod running;
mod table;
mod top_n;
mod unnest;
mod window;

use std::sync::Arc;

use redbrook_core::Permits;
use redbrook_flow::{Items, Job, Stream};

pub use self::rows::{Rows, unless_retracted};
use crate::plan::{EventTime, Node, Op, Plan, RateLimit, Scan, Sink};
use crate::problem::Problem;
use crate::value::{Fault, Packer, Record, Row};

/// Supplies what a plan knows only by number.
pub trait Connectors {
    /// Adds a source that decodes the scan's `fields`, and gives its records their event times.
    fn scan(&mut self, scan: &Scan) -> Result<Stream<Record>, Problem>;

    fn sink(&mut self, sink: &Sink, rows: Rows) -> Result<(), Problem>;

    /// A limiter, for the node with this `id`.
    fn permits(&self, limiter: usize, id: Option<&str>) -> impl Permits + use<Self>;
}

/// Adds the plan's operators to `job`.
pub fn lower(plan: &Plan, job: &Job, connectors: &mut impl Connectors) -> Result<(), Problem> {
    let (mut readers, mut streams) = (plan.readers(), plan.per_node::<Option<Rows>>());
    let fingerprints = plan.fingerprints();
    for id in plan.ids() {
        let node = &plan[id];
        if node.is_dropped && node.id.is_none() {
            job.skip_id(project::KIND);
        }
        if readers[id] == 0 {
            continue;
        }
        let inputs = node.inputs.iter().map(|input| {
            readers[input.from] -= 1;
            let stream = &mut streams[input.from];
            let rows = if readers[input.from] == 0 { stream.take() } else { stream.clone() };
            let rows = rows.expect("a node comes after its inputs");
            Carried { rows, packer: input.carried.as_deref().map_or_else(Packer::whole, Packer::of) }
        });
        streams[id] =
            lower_node(node, Id(node.id.as_deref(), fingerprints[id]), inputs.collect(), job, connectors)?;
    }
    Ok(())
}

fn lower_node(
    node: &Node,
    id: Id,
    inputs: Vec<Carried>,
    job: &Job,
    connectors: &mut impl Connectors,
) -> Result<Option<Rows>, Problem> {
    use Rows::Appends;
    let mut inputs = inputs.into_iter();
    let mut input = || inputs.next().expect("a node has the inputs that its kind takes");
    Ok(Some(match &node.op {
        Op::Scan(scan) => Appends(connectors.scan(scan)?),
        Op::Values(_, rows) => Appends(job.read(Items::new(rows.iter().cloned()))),
        Op::Filter(condition) => {
            let condition = Arc::clone(condition);
            input().rows.retain("filter", move |record| condition.holds(record)).named(id)
        }
        Op::Project(projection) => project::project(projection, input().rows).named(id),
        Op::Extend(fields) => project::extend(fields, input().rows).named(id),
        Op::Spread(objects) => project::spread(objects, input().rows),
        Op::Unnest(field) => unnest::lower(field, input().rows).named(id),
        Op::Panes(panes) => panes::lower(panes, input().rows),
        Op::Postpone(end, more) => Appends(panes::postpone(end, *more, input().rows.appends())),
        Op::Union => union([input().rows, input().rows], node.output.time != EventTime::None),
        Op::Dedupe(dedupe) => Appends(dedupe::lower(dedupe, input().appends(), id)),
        Op::RateLimit(RateLimit::Paced { per_second }) => {
            Appends(rate_limit::paced(*per_second, input().appends(), id))
        }
        Op::RateLimit(RateLimit::Keyed { by, limiter }) => {
            Appends(rate_limit::keyed(by, connectors.permits(*limiter, id.0), input().appends(), id))
        }
        Op::Running(running) => Appends(running::lower(running, input().rows.appends(), id)),
        Op::Window(window) => Appends(window::lower(window, input().rows.appends(), id)),
        Op::Join(join) => Appends(join::lower(join, input().appends(), input().appends(), id)),
        Op::Lookup(lookup) => Appends(lookup::lower(lookup, input().appends(), input(), id)),
        Op::Match(pattern) => Appends(pattern::lower(pattern, input().appends(), id)?),
        Op::Table(key) => table::lower(key, input(), id),
        Op::Group(grouping) => group::lower(grouping, input().rows, id)?,
        Op::EquiJoin(join) => equi_join::lower(join, input(), input(), id),
        Op::Expire(expire) => expire::lower(expire, node.output.key.as_deref(), input(), id),
        Op::TopN(top) => top_n::lower(top, input(), id),
        Op::Over(over) => over::lower(over, input(), id),
        Op::Sink(sink) => return connectors.sink(sink, input().rows).map(|()| None),
    }))
}

fn union(inputs: [Rows; 2], keeps_event_time: bool) -> Rows {
    match if keeps_event_time { inputs } else { inputs.map(Rows::without_event_time) } {
        [Rows::Appends(first), Rows::Appends(second)] => Rows::Appends(first.union(second)),
        [first, second] => Rows::Changes(first.changes().union(second.changes())),
    }
}

/// A node's input, and how to make rows of the fields that it carries.
struct Carried {
    rows: Rows,
    packer: Packer,
}

impl Carried {
    fn appends(self) -> Input {
        Input { records: self.rows.appends(), packer: self.packer }
    }
}

/// The same, for a node that takes no changes.
struct Input {
    records: Stream<Record>,
    packer: Packer,
}

/// A record for the dead letters, and the cause.
type Rejected = Box<(Record, Fault)>;

/// For a row that cannot be read, and so cannot be shown either.
#[cold]
fn damaged(fault: Fault) -> Rejected {
    Box::new((Record::default(), fault))
}

#[inline]
fn unpack(row: &Row) -> Result<Record, Rejected> {
    row.unpack().map_err(damaged)
}

/// The id that a node was given, if any, and its [fingerprint](Plan::fingerprints).
#[derive(Clone, Copy)]
struct Id<'a>(Option<&'a str>, u64);

impl Id<'_> {
    /// Gives it to the operator that made `stream`: the one with the node's state.
    fn name<T: Send + 'static>(self, stream: Stream<T>) -> Stream<T> {
        self.0.into_iter().fold(stream, Stream::id)
    }

    /// The same, for an operator whose state fits only the plan that leads to it now.
    fn name_exactly<T: Send + 'static>(self, stream: Stream<T>) -> Stream<T> {
        self.name(stream.version(&self.exact_version()))
    }

    /// The same, for one whose results stand on every row that it has had.
    fn name_cumulative<T: Send + 'static>(self, stream: Stream<T>) -> Stream<T> {
        self.name_exactly(stream.cumulative())
    }

    fn exact_version(self) -> String {
        format!("of plan {:016x}", self.1)
    }

    /// Names one of the node's other operators after it.
    fn name_part<T: Send + 'static>(self, part: &str, stream: Stream<T>) -> Stream<T> {
        self.0.into_iter().fold(stream, |stream, id| stream.id(format!("{id}.{part}")))
    }
}

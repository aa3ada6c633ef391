//! Turns a plan into operators of the typed API, with [`Record`] as their element type. Each kind of node has a file.
//! What crosses a shuffle or waits in state is a packed [`Row`].
//!
//! Operators with no id are numbered by kind, and the numbers name stored state and appear in dead letters. So which
//! operators a node adds, and in which order, is part of what a job stores.

mod changes;
mod dedupe;
mod join;
mod keyed;
mod lookup;
mod match_key;
mod pairing;
mod pattern;
mod project;
mod rate_limit;
mod running;
mod unnest;
mod window;

use std::sync::Arc;

use redbrook_core::Permits;
use redbrook_flow::{Job, Stream};

use crate::plan::{Node, Op, Plan, RateLimit, Scan, Sink};
use crate::problem::Problem;
use crate::value::{Fault, Packer, Record, Row};

/// Supplies what a plan knows only by number.
pub trait Connectors {
    /// Adds a source that decodes the scan's `fields`, and gives its records their event times.
    fn scan(&mut self, scan: &Scan) -> Result<Stream<Record>, Problem>;

    fn sink(&mut self, sink: &Sink, records: Stream<Record>) -> Result<(), Problem>;

    /// A limiter, for the node with this `id`.
    fn permits(&self, limiter: usize, id: Option<&str>) -> impl Permits + use<Self>;
}

/// Adds the plan's operators to `job`.
pub fn lower(plan: &Plan, job: &Job, connectors: &mut impl Connectors) -> Result<(), Problem> {
    let (mut readers, mut streams) = (plan.readers(), plan.per_node::<Option<Stream<Record>>>());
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
            let records = if readers[input.from] == 0 { stream.take() } else { stream.clone() };
            let records = records.expect("a node comes after its inputs");
            Input { records, packer: input.carried.as_deref().map_or_else(Packer::whole, Packer::of) }
        });
        streams[id] = lower_node(node, inputs.collect(), connectors)?;
    }
    Ok(())
}

fn lower_node(
    node: &Node,
    inputs: Vec<Input>,
    connectors: &mut impl Connectors,
) -> Result<Option<Stream<Record>>, Problem> {
    let (id, mut inputs) = (Id(node.id.as_deref()), inputs.into_iter());
    let mut input = || inputs.next().expect("a node has the inputs that its kind takes");
    Ok(Some(match &node.op {
        Op::Scan(scan) => connectors.scan(scan)?,
        Op::Filter(condition) => {
            let condition = Arc::clone(condition);
            id.name(input().records.try_filter(move |record| condition.holds(record)))
        }
        Op::Project(projection) => id.name(project::project(projection, input().records)),
        Op::Extend(fields) => id.name(project::extend(fields, input().records)),
        Op::Unnest(field) => id.name(unnest::lower(field, input().records)),
        Op::Dedupe(dedupe) => dedupe::lower(dedupe, input(), id),
        Op::RateLimit(RateLimit::Paced { per_second }) => rate_limit::paced(*per_second, input(), id),
        Op::RateLimit(RateLimit::Keyed { by, limiter }) => {
            rate_limit::keyed(by, connectors.permits(*limiter, id.0), input(), id)
        }
        Op::Running(running) => running::lower(running, input().records, id),
        Op::Window(window) => window::lower(window, input().records, id),
        Op::Join(join) => join::lower(join, input(), input(), id),
        Op::Lookup(lookup) => lookup::lower(lookup, input(), input(), id),
        Op::Match(pattern) => pattern::lower(pattern, input(), id)?,
        Op::Sink(sink) => return connectors.sink(sink, input().records).map(|()| None),
    }))
}

/// A node's input, and how to make rows of the fields that it carries.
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

/// The id that a node was given, if any.
#[derive(Clone, Copy)]
struct Id<'a>(Option<&'a str>);

impl Id<'_> {
    /// Gives it to the operator that made `stream`: the one with the node's state.
    fn name<T: Send + 'static>(self, stream: Stream<T>) -> Stream<T> {
        self.0.into_iter().fold(stream, Stream::id)
    }

    /// Names one of the node's other operators after it.
    fn name_part<T: Send + 'static>(self, part: &str, stream: Stream<T>) -> Stream<T> {
        self.0.into_iter().fold(stream, |stream, id| stream.id(format!("{id}.{part}")))
    }
}

//! Which fields are read, worked out from the sinks back to the sources.

use smol_str::SmolStr;

use super::{
    Expire, Join, Lookup, Match, NodeId, Op, Over, Pairing, Panes, PerNode, Plan, RateLimit, Running, TopN,
    Window,
};
use crate::projection::Projection;
use crate::schema::{FieldSet, Schema};

impl Plan {
    /// What later nodes read of each node's records.
    pub(crate) fn required(&self) -> PerNode<FieldSet> {
        let mut required = self.per_node::<FieldSet>();
        for node in self.live().into_iter().rev() {
            for (input, fields) in self[node].inputs.iter().zip(self.reads(node, &required[node])) {
                required[input.from].add(&fields);
            }
        }
        required
    }

    /// What the nodes after `first`, up to `last`, themselves read of its records.
    pub fn read_between(&self, first: NodeId, last: NodeId) -> FieldSet {
        let chain = std::iter::successors(Some(last), |&node| Some(self[node].inputs.first()?.from));
        chain.take_while(|&node| node != first).fold(FieldSet::default(), |after, node| {
            self.reads(node, &after).into_iter().next().unwrap_or(after)
        })
    }

    /// What is read of each of a node's inputs, given what is read of its output.
    pub(crate) fn reads(&self, node: NodeId, after: &FieldSet) -> Vec<FieldSet> {
        let schema = |input: usize| &*self[self[node].inputs[input].from].output.schema;
        let passed = || after.clone();
        match &self[node].op {
            Op::Scan(_) => Vec::new(),
            Op::Filter(condition) => vec![passed().union(condition.reads())],
            Op::Project(projection) => vec![through(Some(projection), after)],
            Op::Extend(fields) => {
                vec![
                    fields
                        .iter()
                        .rfold(passed(), |read, (name, value)| read.without(name).union(value.reads())),
                ]
            }
            Op::Unnest(name) => vec![passed().with([name])],
            Op::Dedupe(dedupe) => vec![dedupe.by.reads().union(after)],
            Op::RateLimit(RateLimit::Paced { .. }) => vec![passed()],
            Op::RateLimit(RateLimit::Keyed { by, .. }) => vec![by.reads().union(after)],
            Op::Running(Running { grouping, .. }) | Op::Window(Window { grouping, .. }) => {
                vec![after.only_nested().union(&grouping.reads())]
            }
            Op::Lookup(Lookup { pairing, changes: true, .. }) => {
                let [left, _] = pairing.reads(after);
                vec![
                    left,
                    values(FieldSet::default().with(&Lookup::EVENT_FIELDS.map(SmolStr::new)), schema(1)),
                ]
            }
            // With their key, no two rows are alike, so each retraction finds its own.
            Op::Lookup(Lookup { pairing, .. }) if self[self[node].inputs[1].from].output.changes() => {
                let [left, right] = pairing.reads(after);
                vec![left, right.with(self[self[node].inputs[1].from].output.key.iter().flatten())]
            }
            Op::Lookup(Lookup { pairing, .. }) | Op::Join(Join { pairing, .. }) => {
                pairing.reads(after).into()
            }
            Op::Match(pattern) => vec![pattern.held(after).union(&pattern.by.reads())],
            Op::Values(..) => Vec::new(),
            Op::Table(key) => vec![FieldSet::default().with(key).union(after)],
            Op::Union => vec![passed(), passed()],
            Op::Spread(_) => vec![values(FieldSet::whole().with(schema(0).names()), schema(0))],
            Op::Panes(Panes { time, bounds: [start, end], .. }) => {
                vec![passed().without(start).without(end).union(time.reads())]
            }
            Op::Postpone(time, _) => vec![passed().union(time.reads())],
            Op::Group(grouping) => vec![after.only_nested().union(&grouping.reads())],
            Op::EquiJoin(join) => join.reads(after).into(),
            Op::TopN(TopN { partitioning, place, .. }) => {
                vec![
                    place.iter().fold(passed(), |read, name| read.without(name)).union(&partitioning.reads()),
                ]
            }
            Op::Over(Over { partitioning, calls }) => {
                let passed = calls.iter().fold(passed(), |read, (name, _)| read.without(name));
                vec![
                    calls
                        .iter()
                        .fold(passed.union(&partitioning.reads()), |it, call| it.union(&call.1.reads())),
                ]
            }
            Op::Expire(Expire { from, until }) => {
                vec![from.iter().chain(until).fold(passed(), |read, time| read.union(time.reads()))]
            }
            Op::Sink(sink) => vec![values(sink.fields.clone(), schema(0))],
        }
    }
}

impl Pairing {
    fn reads(&self, after: &FieldSet) -> [FieldSet; 2] {
        let after = through(self.fused.as_ref(), after);
        let right = self.right.reads().union(&after.of_nested(self.nesting));
        [self.left.reads().union(&after.without(&self.alias)), right]
    }
}

impl Match {
    /// What is read of the records that its stages take.
    pub(crate) fn held(&self, after: &FieldSet) -> FieldSet {
        self.conditions_read().union(&through(self.fused.as_ref(), after).of_nested(self.nesting))
    }
}

/// What is read before a projection, if there is one. It computes all of its fields, since any may reject the record.
fn through(projection: Option<&Projection>, after: &FieldSet) -> FieldSet {
    projection.map_or_else(|| after.clone(), |projection| projection.reads().union(&after.only_nested()))
}

/// For a reader that is no expression, and takes all that is in the fields that it names.
fn values(mut fields: FieldSet, schema: &Schema) -> FieldSet {
    let types: Vec<_> = fields.names.iter().filter_map(|name| schema.field(name).ok()).collect();
    types.iter().for_each(|ty| fields.add_records_in(ty));
    fields
}

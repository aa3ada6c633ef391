//! A `limit` that any rows can meet.

use std::ops::Range;

use super::{NodeId, Op, Plan, Ranking, TopN};

impl Plan {
    /// If `result` is a `limit` with no order, over rows that only append: a node that gives all of those rows, and the
    /// places of the ones to keep. Whoever counts them can stop early, where the limit itself must see every row so as to
    /// keep the same ones on each run.
    pub fn without_limit(&mut self, result: NodeId) -> Option<(NodeId, Range<u64>)> {
        let (mut node, mut later) = (&self[result], Vec::new());
        while let Op::Project(_) | Op::Extend(_) | Op::Spread(_) = node.op {
            later.push(node.op.clone());
            node = &self[node.inputs[0].from];
        }
        let Op::TopN(TopN { partitioning, ranking: Ranking::RowNumber, skip, last, place: None }) = &node.op
        else {
            return None;
        };
        let (all, places) = (node.inputs[0].from, *skip..*last);
        if !partitioning.by.is_empty() || !partitioning.order.is_empty() || self[all].output.changes() {
            return None;
        }
        Some((later.into_iter().rev().try_fold(all, |input, op| self.add(None, op, &[input])).ok()?, places))
    }
}

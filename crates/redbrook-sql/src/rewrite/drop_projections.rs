//! A projection that only keeps fields goes, where nobody could tell.

use crate::plan::{PerNode, Plan};

pub(super) fn apply(plan: &mut Plan) {
    plan.drop_projections(|it| {
        let input = &it.input.output;
        it.projection.only_keeps()
            && input.is_uniform
            && input.schema.names().eq(it.projection.names().as_slice())
    });

    // Extra fields show only in a record that is read whole, and in a dead letter that is made of the record. Until a node
    // carries records, and leaves those fields behind, a dead letter has what the source read instead.
    let (required, is_carried) = (plan.required(), is_carried(plan));
    plan.drop_projections(|it| it.projection.only_keeps() && !required[it.id].whole && !is_carried[it.id]);
}

/// Whether a node's records have crossed a shuffle or waited in state.
fn is_carried(plan: &Plan) -> PerNode<bool> {
    let mut is_carried = plan.per_node();
    for node in plan.live() {
        is_carried[node] =
            plan[node].op.carries() || plan[node].inputs.iter().any(|input| is_carried[input.from]);
    }
    is_carried
}

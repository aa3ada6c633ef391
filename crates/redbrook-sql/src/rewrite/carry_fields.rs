//! A record that crosses a shuffle, or waits in state, keeps only the fields that are still to be read.
//!
//! The fields of its key stay with it, so that a later dead letter says which record it was.

use smol_str::SmolStr;

use crate::plan::{Plan, Properties};
use crate::schema::FieldSet;

pub(super) fn apply(plan: &mut Plan) {
    let required = plan.required();
    for node in plan.live() {
        if !plan[node].op.carries() {
            continue;
        }
        for (input, fields) in plan.reads(node, &required[node]).iter().enumerate() {
            plan[node].inputs[input].carried = listed(fields, &plan[plan[node].inputs[input].from].output);
        }
    }
}

/// In the input's order, so that a record which has no other fields is already what is carried.
fn listed(fields: &FieldSet, input: &Properties) -> Option<Vec<SmolStr>> {
    if fields.whole {
        return input.is_uniform.then(|| input.schema.names().cloned().collect());
    }
    let known = input.schema.names().filter(|name| fields.names.contains(name));
    Some(FieldSet::default().with(known).with(&fields.names).names)
}

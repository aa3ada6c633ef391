//! Rules that make a plan cheaper, a file for each.
//!
//! None may change a job's rows, which records it rejects and why, or the id of any step that has state or can reject. A
//! dead letter from after a shuffle shows the fields that were carried there.

mod carry_fields;
mod decode_fields;
mod drop_projections;
mod fuse_projections;
mod merge_projections;

use crate::plan::Plan;

/// Applies every rule.
pub fn rewrite(mut plan: Plan) -> Plan {
    // First, so that a source checks each field that the job names, whatever becomes of the step that names it.
    decode_fields::apply(&mut plan);
    merge_projections::apply(&mut plan);
    drop_projections::apply(&mut plan);
    fuse_projections::apply(&mut plan);
    carry_fields::apply(&mut plan);
    plan
}

//! A source decodes only the fields that the job declares or reads.

use crate::plan::{Op, Plan};
use crate::schema::FieldSet;

pub(super) fn apply(plan: &mut Plan) {
    let required = plan.required();
    for node in plan.live() {
        if let Op::Scan(scan) = &mut plan[node].op {
            scan.fields = FieldSet::default().with(&scan.declared).union(&required[node]);
        }
    }
}

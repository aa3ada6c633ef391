//! A projection that only picks and renames the fields of another becomes part of that one.

use std::sync::Arc;

use crate::expr::Expression;
use crate::plan::{Op, Plan};
use crate::projection::Projection;

pub(super) fn apply(plan: &mut Plan) {
    plan.drop_projections(|second| {
        if let Op::Project(first) = &second.input.op
            && second.is_only_reader
            && let Some(both) = merged(first, second.projection)
        {
            (second.input.op, second.input.output) = (Op::Project(both), second.output.clone());
            return true;
        }
        false
    });
}

fn merged(first: &Projection, second: &Projection) -> Option<Projection> {
    let picked = |pick: &Expression| first.fields().find(|(name, _)| pick.field() == Some(name));
    let fields = second.fields().map(|(name, pick)| Some((name.clone(), Arc::clone(picked(pick)?.1))));
    let fields: Vec<_> = fields.collect::<Option<_>>()?;
    // Each computation must still run once, and the same one must be the first to fail.
    let is_computed =
        |expression: &&Arc<Expression>| !expression.is_field() && expression.constant().is_none();
    let before = first.fields().map(|(_, expression)| expression).filter(is_computed).map(Arc::as_ptr);
    let after = fields.iter().map(|(_, expression)| expression).filter(is_computed).map(Arc::as_ptr);
    before.eq(after).then(|| Projection::new(fields))
}

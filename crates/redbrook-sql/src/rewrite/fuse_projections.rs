//! A join, a lookup or a match makes the records of the projection after it, if that only picks fields. Then no nested
//! record is built just to be taken apart.

use std::sync::Arc;

use smol_str::SmolStr;

use crate::expr::Expression;
use crate::plan::{EquiJoinKind, Join, Lookup, Op, Pick, Plan};

pub(super) fn apply(plan: &mut Plan) {
    plan.drop_projections(|it| {
        let mut picks = it.projection.fields().map(|(_, expression)| expression);
        let (only_picks, fused) = match &mut it.input.op {
            // The rows of change events keep their own spelling of a name, so reading one of their fields can fail.
            Op::Join(Join { pairing, .. }) | Op::Lookup(Lookup { pairing, changes: false, .. }) => {
                (picks.all(|pick| pairing.origin_of(pick).is_some()), &mut pairing.fused)
            }
            Op::EquiJoin(join) if it.is_only_reader && !matches!(join.kind, EquiJoinKind::Mark(_)) => {
                let picked = |(name, pick): (&SmolStr, &Arc<Expression>)| {
                    let own = join.fields.iter().find(|own| pick.field() == Some(&own.name))?;
                    Some(Pick { name: name.clone(), ..own.clone() })
                };
                let Some(fields) = it.projection.fields().map(picked).collect() else { return false };
                (join.fields, it.input.output) = (fields, it.output.clone());
                return true;
            }
            Op::Match(pattern) => {
                (picks.all(|pick| pattern.part(pick.as_path()).is_some()), &mut pattern.fused)
            }
            _ => return false,
        };
        let fuses = only_picks && it.is_only_reader && fused.is_none();
        if fuses {
            (*fused, it.input.output) = (Some(it.projection.clone()), it.output.clone());
        }
        fuses
    });
}

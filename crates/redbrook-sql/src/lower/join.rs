//! Interval joins.

use redbrook_flow::Stream;

use super::pairing::Pairs;
use super::{Id, Input, Rejected};
use crate::plan::{Join, JoinKind};
use crate::value::{Record, Row};

pub(super) fn lower(
    Join { pairing, kind, before, after }: &Join,
    left: Input,
    right: Input,
    id: Id,
) -> Stream<Record> {
    let (left, left_key) = pairing.left.attach(left);
    let (right, right_key) = pairing.right.attach(right);
    let (left, right) = (id.name_part("input", left), id.name_part("with", right));
    let join = left.interval_join(right, left_key, right_key).before(*before).after(*after);
    let (pairs, version) = (Pairs::new(pairing), pairing.version());
    match kind {
        JoinKind::Inner => id
            .name(join.inner().version(&version))
            .map_or_reject(move |(left, right)| row(&pairs, Some(left), Some(right))),
        JoinKind::Left => id
            .name(join.left().version(&version))
            .map_or_reject(move |(left, right)| row(&pairs, Some(left), right)),
        JoinKind::Right => id
            .name(join.right().version(&version))
            .map_or_reject(move |(left, right)| row(&pairs, left, Some(right))),
        JoinKind::Full => id
            .name(join.full().version(&version))
            .map_or_reject(move |(left, right)| row(&pairs, left, right)),
    }
}

#[inline]
fn row(pairs: &Pairs, left: Option<Row>, right: Option<Row>) -> Result<Record, Rejected> {
    let (left, right) = (left.as_ref(), right.as_ref());
    if let Some(Err(fault)) = left.zip(right).map(|(left, right)| pairs.check(left, right)) {
        return Err(Box::new((pairs.nested(left, right)?, fault)));
    }
    pairs.record(left, right)
}

//! SQL's joins: a hash join, or an interval join if the rows' times are bounded.

use std::sync::Arc;
use std::time::Duration;

use redbrook_flow::{HashJoin, JoinInput, JoinKind, Joined, Stream, Weighted};
use smol_str::SmolStr;

use super::match_key::MatchKey;
use super::pairing::{Pairs, Picker};
use super::{Carried, Id, Rows, damaged, unpack};
use crate::plan::{EquiJoin, EquiJoinKind, Pick, Side};
use crate::value::{Fault, Names, Packer, Record, Row, Value};

pub(super) fn lower(join: &EquiJoin, left: Carried, right: Carried, id: Id) -> Rows {
    match join.bounds {
        Some(bounds) => Rows::Appends(bounded(join, bounds, left, right, id)),
        None => unbounded(join, left, right, id),
    }
}

fn unbounded(join: &EquiJoin, left: Carried, right: Carried, id: Id) -> Rows {
    let (kind, mark) = match &join.kind {
        EquiJoinKind::Inner => (JoinKind::Inner, None),
        EquiJoinKind::Left => (JoinKind::Left, None),
        EquiJoinKind::Right => (JoinKind::Right, None),
        EquiJoinKind::Full => (JoinKind::Full, None),
        EquiJoinKind::Semi => (JoinKind::Semi, None),
        EquiJoinKind::Anti => (JoinKind::Anti, None),
        EquiJoinKind::Mark(name) => (JoinKind::Mark, Some(name)),
    };
    let mut pairs = Pairs::new(&join.pairing);
    let left = keyed(join, kind, Side::Left, left.rows, move |record| left.packer.pack(record));
    let right = if kind.gives_pairs() || join.condition.is_some() {
        keyed(join, kind, Side::Right, right.rows, move |record| right.packer.pack(record))
    } else {
        // A key's right rows are then copies of one, and only the first and the last of them visit the left ones.
        let (reduce, packer) = (pairs.reduce_right(), Packer::whole());
        keyed(join, kind, Side::Right, right.rows, move |record| packer.pack(&reduce(record)?))
    };
    let inputs = [left, right];
    let appends =
        matches!(kind, JoinKind::Inner | JoinKind::Semi) && !inputs.iter().any(|input| input.changes);
    let (picker, mark) = (picker(&join.fields, mark), mark.map(|_| join.fields.len()));
    let record = move |joined: &Joined<'_, Row>| {
        let mut record = picker.record(joined.left, joined.right)?;
        if let Some(slot) = mark {
            *record.slot_mut(slot) = Value::Bool(joined.is_matched);
        }
        Ok(record)
    };
    let join = HashJoin {
        kind,
        inputs,
        is_scalar: join.pairing.left.0.is_empty(),
        condition: condition(join, pairs),
    };
    if appends {
        return Rows::Appends(id.name_cumulative(join.appends(record)));
    }
    // Results cancel by their bytes, and so also where only a field that they lack has changed.
    let packer = Packer::whole();
    let changes = id.name_cumulative(join.changes(move |joined| packer.pack(&record(joined)?)));
    Rows::Changes(changes.map_or_reject(|change| unpack(&change.row).map(|row| change.with(row))))
}

/// Leaves out the rows with a null in their key, unless they come out with no partner.
fn keyed(
    join: &EquiJoin,
    kind: JoinKind,
    side: Side,
    rows: Rows,
    pack: impl Fn(&Record) -> Result<Row, Fault> + Send + Sync + 'static,
) -> JoinInput<MatchKey, Row> {
    let (keys, keeps_keyless) = (join.pairing.keys(side).clone(), kind.gives_alone(side as usize, false));
    let changes = matches!(rows, Rows::Changes(_));
    let rows = rows.sift(move |record, weight| match keys.key(record)? {
        None if !keeps_keyless => Ok(None),
        key => Ok(Some((key, Weighted { row: pack(record)?, weight }))),
    });
    JoinInput { rows, changes }
}

fn bounded(
    join: &EquiJoin,
    (before, after): (Duration, Duration),
    left: Carried,
    right: Carried,
    id: Id,
) -> Stream<Record> {
    let (left, left_key) = join.pairing.left.attach(left.appends());
    let (right, right_key) = join.pairing.right.attach(right.appends());
    let near = left.interval_join(right, left_key, right_key).before(before).after(after);
    let (near, picker) =
        (near.try_matching(condition(join, Pairs::new(&join.pairing))), picker(&join.fields, None));
    let record = move |left: Option<Row>, right: Option<Row>| {
        picker.record(left.as_ref(), right.as_ref()).map_err(damaged)
    };
    match join.kind {
        EquiJoinKind::Inner => {
            id.name_exactly(near.inner()).map_or_reject(move |(left, right)| record(Some(left), Some(right)))
        }
        EquiJoinKind::Left => {
            id.name_exactly(near.left()).map_or_reject(move |(left, right)| record(Some(left), right))
        }
        EquiJoinKind::Right => {
            id.name_exactly(near.right()).map_or_reject(move |(left, right)| record(left, Some(right)))
        }
        EquiJoinKind::Full => {
            id.name_exactly(near.full()).map_or_reject(move |(left, right)| record(left, right))
        }
        EquiJoinKind::Anti => id
            .name_exactly(near.left())
            .filter(|(_, right)| right.is_none())
            .map_or_reject(move |(left, _)| record(Some(left), None)),
        EquiJoinKind::Semi | EquiJoinKind::Mark(_) => unreachable!("the plan gives these kinds no bounds"),
    }
}

/// Whether two rows with one [`MatchKey`] are partners.
fn condition(join: &EquiJoin, pairs: Pairs) -> impl Fn(&Row, &Row) -> Result<bool, Fault> + use<> {
    let further =
        join.condition.as_ref().map(|(condition, picks)| (Arc::clone(condition), picker(picks, None)));
    move |left, right| {
        pairs.check(left, right)?;
        let Some((condition, picker)) = &further else { return Ok(true) };
        condition.holds(&picker.record(Some(left), Some(right))?)
    }
}

fn picker(picks: &[Pick], mark: Option<&SmolStr>) -> Picker {
    let names = Names::new(picks.iter().map(|pick| &pick.name).chain(mark).cloned());
    Picker::new(names, picks.iter().map(|pick| (pick.side, &pick.field)))
}

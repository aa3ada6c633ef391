//! SQL's joins, which pair rows by equal keys and give flat records.

use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use super::{Changelog, EventTime, Pairing, Properties, Side};
use crate::expr::Expression;
use crate::schema::{FieldSet, Rest, Schema, Type};

#[derive(Clone)]
pub struct EquiJoin {
    pub(crate) kind: EquiJoinKind,
    /// Only its keys count. A null matches nothing. With no keys, the right input has one row at most.
    pub(crate) pairing: Pairing,
    /// What else must hold of two rows, over a record of these fields.
    pub(crate) condition: Option<(Arc<Expression>, Vec<Pick>)>,
    /// Those of its result, before any mark.
    pub(crate) fields: Vec<Pick>,
    /// For inputs that only append: how much earlier and how much later a right row's event time may be than a left one's.
    pub(crate) bounds: Option<(Duration, Duration)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum EquiJoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// The left rows that have a partner.
    Semi,
    /// Those that have none.
    Anti,
    /// Every left row, and in this field whether it has one.
    Mark(SmolStr),
}

/// A field that is taken from one side's row.
#[derive(Clone)]
pub(crate) struct Pick {
    pub name: SmolStr,
    pub side: Side,
    pub field: SmolStr,
}

impl Pick {
    pub(crate) fn schema(picks: &[Self], sides: [&Schema; 2]) -> Schema {
        let mut schema = Schema::new(Rest::Nothing);
        for Self { name, side, field } in picks {
            schema.set(name, sides[*side as usize].field(field).unwrap_or(Type::Any));
        }
        schema
    }
}

impl EquiJoin {
    pub(super) fn output(&self, left: &Properties, right: &Properties) -> Properties {
        let mut schema = Pick::schema(&self.fields, [&left.schema, &right.schema]);
        if let EquiJoinKind::Mark(name) = &self.kind {
            schema.set(name, Type::Bool);
        }
        let only_adds =
            self.bounds.is_some() || matches!(self.kind, EquiJoinKind::Inner | EquiJoinKind::Semi);
        let appends = only_adds && !left.changes() && !right.changes();
        let time = if self.bounds.is_some() { EventTime::Hidden } else { EventTime::None };
        Properties::made(&schema, self.key(left, right), time, Changelog::of(appends))
    }

    /// A side keeps its key if none of its rows can come twice, and none is made up.
    fn key(&self, left: &Properties, right: &Properties) -> Option<Vec<SmolStr>> {
        use EquiJoinKind::{Anti, Inner, Left, Mark, Right, Semi};
        let is_unique = |input: &Properties, side: Side| {
            let is_matched = |name| self.pairing.keys(side).0.iter().any(|it| it.field.field() == Some(name));
            input.key.as_ref().is_some_and(|key| key.iter().all(is_matched))
        };
        let key_of = |input: &Properties, side| -> Option<Vec<_>> {
            let picked = |name: &SmolStr| self.fields.iter().find(|it| it.side == side && it.field == *name);
            input.key.as_ref()?.iter().map(|name| Some(picked(name)?.name.clone())).collect()
        };
        let (by_left, by_right) = match self.kind {
            Semi | Anti | Mark(_) => (true, false),
            _ => (
                matches!(self.kind, Inner | Left) && is_unique(right, Side::Right),
                matches!(self.kind, Inner | Right) && is_unique(left, Side::Left),
            ),
        };
        key_of(left, Side::Left).filter(|_| by_left).or(key_of(right, Side::Right).filter(|_| by_right))
    }

    pub(super) fn reads(&self, after: &FieldSet) -> [FieldSet; 2] {
        let picks = || self.fields.iter().chain(self.condition.iter().flat_map(|(_, picks)| picks));
        let within =
            self.condition.iter().fold(after.only_nested(), |all, it| all.union(&it.0.reads().only_nested()));
        [Side::Left, Side::Right].map(|side| {
            let picked = picks().filter(|pick| pick.side == side).map(|pick| &pick.field);
            self.pairing.keys(side).reads().with(picked).union(&within)
        })
    }
}

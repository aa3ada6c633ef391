//! Joins and lookups: the nodes that pair a record with those of a second input.

use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use crate::expr::Expression;
use crate::problem::Problem;
use crate::projection::Projection;
use crate::schema::{FieldSet, Nesting, Rest, Schema, Type};

/// Pairs records that have the same key and nearby times.
#[derive(Clone)]
pub struct Join {
    pub pairing: Pairing,
    pub kind: JoinKind,
    pub before: Duration,
    pub after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

/// Adds a table's row to each record.
#[derive(Clone)]
pub struct Lookup {
    pub pairing: Pairing,
    /// Whether a record with no row is passed on.
    pub keeps_unmatched: bool,
    /// Whether the second input gives change events, rather than the table's rows.
    pub changes: bool,
}

impl Lookup {
    pub(crate) const EVENT_FIELDS: [&str; 3] = ["op", "before", "after"];

    /// What is known of a table's rows, given what is known of its change events.
    pub fn rows_of_changes(events: &Schema) -> Result<Schema, Problem> {
        let field = |name| {
            events.field(name).map_err(|_| {
                Problem::new(format!("the table has `changes: true`, and its records have no `{name}`")).help(
                    "change events have `op`, `before` and `after`; keep them through the table's steps",
                )
            })
        };
        let row = |name| match field(name)? {
            Type::Object(schema) => Ok((*schema).clone()),
            open if open.is_open() => Ok(Schema::new(Rest::Json)),
            other => Err(other.is_not("a row", "object")),
        };
        field("op")?;
        row("before")?;
        row("after")
    }
}

/// How two records meet, and what is made of them: the left one, with the right one in a field.
#[derive(Clone)]
pub struct Pairing {
    pub(crate) left: Keys,
    pub(crate) right: Keys,
    pub(crate) alias: SmolStr,
    pub(crate) nesting: Nesting,
    /// That of the field `alias`.
    pub(crate) ty: Type,
    /// A projection of that result, which is then never built.
    pub(crate) fused: Option<Projection>,
}

impl Pairing {
    /// `on` lists the fields that must be equal, and `right` is the schema of the record that goes into `alias`.
    pub fn new(on: Vec<(Expression, Expression)>, alias: SmolStr, right: Schema, nesting: Nesting) -> Self {
        let part = |field: &Arc<Expression>, partner: &Arc<Expression>| KeyPart {
            field: Arc::clone(field),
            partner: (field.ty().is_open() && !partner.ty().is_open()).then(|| Arc::clone(partner)),
        };
        let on: Vec<_> = on.into_iter().map(|(left, right)| (Arc::new(left), Arc::new(right))).collect();
        Self {
            left: Keys(on.iter().map(|(left, right)| part(left, right)).collect()),
            right: Keys(on.iter().map(|(left, right)| part(right, left)).collect()),
            alias,
            nesting,
            ty: right.nested(nesting),
            fused: None,
        }
    }

    /// As the key of a step's state. An upgrade refuses to carry that state over to another key.
    pub(crate) fn version(&self) -> String {
        let on = |keys: &Keys| keys.0.iter().map(|part| part.field.text()).collect::<Vec<_>>().join(", ");
        format!("on [{}] on [{}]", on(&self.left), on(&self.right))
    }

    pub(crate) fn keys(&self, side: Side) -> &Keys {
        match side {
            Side::Left => &self.left,
            Side::Right => &self.right,
        }
    }

    /// The side and the field that an expression over the result is, if it is no more than that.
    pub(crate) fn origin_of<'a>(&self, expression: &'a Expression) -> Option<(Side, &'a SmolStr)> {
        match expression.as_path() {
            [field] if *field != self.alias => Some((Side::Left, field)),
            [alias, field] if *alias == self.alias => Some((Side::Right, field)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Side {
    Left,
    Right,
}

/// The fields of one side by which records meet.
#[derive(Clone)]
pub(crate) struct Keys(pub Arc<[KeyPart]>);

pub(crate) struct KeyPart {
    pub field: Arc<Expression>,
    /// The field that it is matched with, if only the records can tell whether their types meet.
    pub partner: Option<Arc<Expression>>,
}

impl Keys {
    pub(crate) fn reads(&self) -> FieldSet {
        self.0.iter().map(|part| part.field.reads()).collect()
    }
}

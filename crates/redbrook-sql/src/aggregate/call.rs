//! One call of an aggregate, and what it takes from a record.

use redbrook_flow::Stamp;
use smol_str::SmolStr;

use super::function::{Function, Kind};
use super::member::{Member, Place};
use crate::expr::{Expression, SortedBy};
use crate::value::{Fault, Key, Record, SortKey, Value};

pub(super) struct Call {
    /// A hash of the call's text. It labels the call's state, so that when a job is edited no
    /// aggregate takes up the state of another.
    pub id: u64,
    /// The field from which the outputs read its result.
    pub field: SmolStr,
    pub function: Function,
    pub argument: Option<Expression>,
    pub order: Vec<SortedBy>,
    /// Its place among the filters, which calls share.
    pub filter: Option<usize>,
}

impl Call {
    /// Null gives nothing. A call that has an order, or that keeps nulls, gives a list: the value, and then its keys.
    #[inline]
    pub(super) fn input(&self, record: &Record) -> Result<Value, Fault> {
        let Some(argument) = &self.argument else { return Ok(Value::Bool(true)) };
        let value = argument.eval(record)?;
        self.function.check_input(&value).map_err(|fault| self.blame(fault))?;
        if self.is_listed() { self.listed(value.into_owned(), record) } else { Ok(value.into_owned()) }
    }

    /// The member for an input that is not null. A record has a stamp if records come in an order.
    pub(super) fn member(&self, input: &Value, stamp: Option<Stamp>) -> Member {
        let (value, keys) = match input {
            Value::List(items) if self.is_listed() => items.split_first().unwrap_or((input, &[])),
            _ => (input, &[][..]),
        };
        let place = match self.function.kind {
            // These take `1` and `1.0` for one value.
            Kind::Count | Kind::ApproxCountDistinct | Kind::TopK { .. } => {
                return Member(None, Key::of(value).parts()[0].clone());
            }
            _ if !keys.is_empty() => {
                let parts = keys.iter().zip(&self.order);
                Some(Place::By(SortKey::new(
                    parts.map(|(key, by)| (key.clone(), by.is_descending, by.nulls_first)),
                )))
            }
            Kind::List | Kind::Join { .. } if !self.function.is_distinct => stamp.map(Place::At),
            _ => None,
        };
        Member(place.map(Box::new), value.clone())
    }

    #[cold]
    pub(super) fn blame(&self, fault: Fault) -> Fault {
        self.argument.as_ref().map(|argument| argument.blame(&fault)).unwrap_or(fault)
    }

    #[inline]
    fn is_listed(&self) -> bool {
        !self.order.is_empty() || matches!(self.function.kind, Kind::List)
    }

    fn listed(&self, value: Value, record: &Record) -> Result<Value, Fault> {
        let kind = &self.function.kind;
        if value.is_null() && !matches!(kind, Kind::List | Kind::Pick { keeps_nulls: true, .. }) {
            return Ok(Value::Null);
        }
        let mut items = Vec::with_capacity(1 + self.order.len());
        items.push(value);
        for part in &self.order {
            items.push(part.by.eval(record)?.into_owned());
        }
        let lacks_key = matches!(kind, Kind::Pick { needs_key: true, .. }) && items[1].is_null();
        Ok(if lacks_key { Value::Null } else { Value::List(items.into()) })
    }
}

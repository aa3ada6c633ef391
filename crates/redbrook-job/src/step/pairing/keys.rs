//! A step's `match`.

use std::sync::Arc;

use redbrook_flow::Stream;
use redbrook_sql::expr::Expression;
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{Schema, Type};
use redbrook_sql::value::{Fault, Record, Value};
use smol_str::SmolStr;

use super::MatchKey;
use crate::projection;
use crate::yaml::{Entries, Spanned};

/// Fields of the step's input, each with the other side's field that it must equal.
pub(in crate::step) type Match = Spanned<Entries<Spanned<SmolStr>>>;

/// One side's fields in a `match`.
#[derive(Clone)]
pub(in crate::step) struct Keys(Arc<[Part]>);

struct Part {
    field: Expression,
    /// The field that it is matched with, if only the records can tell whether their types meet.
    partner: Option<(SmolStr, Type)>,
}

impl Keys {
    pub(in crate::step) fn compile(
        model: &Match,
        left: &Schema,
        right: &Schema,
    ) -> Result<(Self, Self), Problem> {
        if model.0.is_empty() {
            return Err(model
                .problem("`match` has no fields")
                .help("write them as `match: {own_field: other_field}`"));
        }
        let (mut lefts, mut rights) = (Vec::new(), Vec::new());
        for (left_name, right_name) in &model.0 {
            let (_, left) = left_name.check(|name| projection::field(name, left))?;
            let (_, right) = right_name.check(|name| projection::field(name, right))?;
            let (left_type, right_type) = (left.ty().clone(), right.ty().clone());
            if left_type.either(&right_type).is_none() {
                return Err(mismatch((left_name, &left_type), (right_name, &right_type)));
            }
            lefts.push(Part::new(left, right_name, right_type));
            rights.push(Part::new(right, left_name, left_type));
        }
        Ok((Self(lefts.into()), Self(rights.into())))
    }

    /// As the key of a step's state. An upgrade refuses to carry that state over to another key.
    pub(in crate::step) fn version(&self) -> String {
        let parts: Vec<_> = self.0.iter().map(|part| part.field.text()).collect();
        format!("on [{}]", parts.join(", "))
    }

    pub(in crate::step) fn reads(&self) -> impl Iterator<Item = &SmolStr> {
        self.0.iter().flat_map(|part| part.field.reads())
    }

    /// A record's key, or `None` if any part of it is null.
    pub(in crate::step) fn key(&self, record: &Record) -> Result<Option<MatchKey>, Fault> {
        let mut parts = smallvec::SmallVec::<[_; 2]>::new();
        for Part { field, partner } in &*self.0 {
            let value = field.eval(record)?;
            if value.is_null() {
                return Ok(None);
            }
            if let Some((name, ty)) =
                partner.as_ref().filter(|(_, ty)| ty.either(&Type::of(&value)).is_none())
            {
                return Err(field.blame(&format!(
                    "{} can never match `{name}`, which is {}; `cast` it in an earlier step, or declare both with one type \
                     under `fields`",
                    value.describe(),
                    ty.describe()
                )));
            }
            parts.push(value);
        }
        Ok(Some(MatchKey::new(&parts)))
    }

    /// Fails if two records with one [`MatchKey`] have a number and text where they were to be equal.
    #[inline]
    pub(in crate::step) fn check_pair(
        &self,
        record: &Record,
        others: &Self,
        other: &Record,
    ) -> Result<(), Fault> {
        let is_text = |value: &Value| matches!(value, Value::String(_));
        for (Part { field, .. }, Part { field: partner, .. }) in self.0.iter().zip(&*others.0) {
            let (value, theirs) = (field.eval(record)?, partner.eval(other)?);
            if is_text(&value) != is_text(&theirs) {
                let number = if is_text(&value) { partner } else { field };
                return Err(field.blame(&format!(
                    "{} meets {} in `{}`, and a number never matches text; use `cast({} as text)` in an earlier step, \
                     or declare both with one type under `fields`",
                    value.describe(),
                    theirs.describe(),
                    partner.text(),
                    number.text()
                )));
            }
        }
        Ok(())
    }

    /// Rejects the records whose keys cannot be read, and gives the way to the keys of the others.
    pub(in crate::step) fn attach(
        &self,
        records: Stream<Record>,
    ) -> (Stream<Record>, impl Fn(&Record) -> Option<MatchKey> + use<>) {
        let (checker, reader) = (self.clone(), self.clone());
        let readable = records.try_filter(move |record| checker.key(record).map(|_| true));
        (readable, move |record: &Record| reader.key(record).ok().flatten())
    }
}

impl Part {
    fn new(field: Expression, partner: &SmolStr, ty: Type) -> Self {
        Self { partner: (field.ty().is_open() && !ty.is_open()).then(|| (partner.clone(), ty)), field }
    }
}

/// Values of different types are never equal, so such a step would match nothing, and not say why.
fn mismatch(left: (&Spanned<SmolStr>, &Type), right: (&Spanned<SmolStr>, &Type)) -> Problem {
    let ((name, ty), (other, wanted)) =
        if matches!(left.1, Type::Undeclared(_)) { (left, right) } else { (right, left) };
    let declared = match wanted {
        Type::Bool => "bool",
        Type::Int => "int",
        Type::Float | Type::Number => "float",
        Type::Decimal => "decimal",
        Type::Timestamp => "timestamp",
        _ => "TYPE",
    };
    let cause = format!(
        "`{}` is {}, so it can never match `{}`, which is {}",
        **name,
        ty.describe(),
        **other,
        wanted.describe()
    );
    name.problem(cause).help(match ty {
        Type::Undeclared(column) => {
            format!("declare its type in its source, as in `fields: {{{column}: {declared}}}`")
        }
        _ => "give them one type, under `fields` or with `cast` in an earlier step".into(),
    })
}

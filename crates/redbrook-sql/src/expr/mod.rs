//! SQL expressions, checked against a [`Schema`] and compiled to closures.

mod access;
mod arithmetic;
mod call;
mod cast;
mod code;
mod compile;
mod functions;
mod lambda;
mod literal;
mod logic;
mod parse;
mod size;
#[cfg(test)]
mod tests;
mod typed;

use std::borrow::Cow;
use std::fmt;

use redbrook_flow::Scalar;
use smol_str::SmolStr;
use sqlparser::ast::{Expr, Ident};

pub use self::call::{AggregateCall, Aggregation, SortedBy};
use self::compile::Compiler;
pub(crate) use self::functions::names as function_names;
pub(crate) use self::parse::Sql;
pub(crate) use self::size::{bounded_list, check_size};
use self::typed::Typed;
pub use self::typed::Want;
use crate::problem::Problem;
use crate::schema::{FieldSet, Schema, Type};
use crate::value::{Fault, Field, Record, Row, Value};

/// A compiled expression.
pub struct Expression {
    text: String,
    typed: Typed,
    reads: FieldSet,
    /// Empty unless it is just a field, or a field within one.
    path: Vec<SmolStr>,
    is_volatile: bool,
}

impl Expression {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn compile(text: &str, schema: &Schema) -> Result<Self, Problem> {
        Self::of_tree(text, &parse::parse(text)?, schema)
    }

    /// Like [`compile`](Self::compile), for an expression that is parsed already. `text` is how it is shown.
    pub(crate) fn of_tree(text: &str, tree: &Expr, schema: &Schema) -> Result<Self, Problem> {
        Compiler::new(schema, None).finish(text, tree)
    }

    /// The whole record, as an object.
    pub(crate) fn whole(schema: &Schema) -> Self {
        let code = code::Code::value(|record| Ok(Value::object(record.clone())));
        let typed = Typed::new(code, Type::Object(schema.clone().into()));
        Self { text: "*".into(), typed, reads: FieldSet::whole(), path: Vec::new(), is_volatile: false }
    }

    /// The field with exactly this name, of any type.
    pub(crate) fn of_field(name: SmolStr) -> Self {
        let typed = Typed::new(code::Code::Field(Field::new(name.clone())), Type::Any);
        Self {
            text: name.to_string(),
            typed,
            reads: FieldSet::default().with([&name]),
            path: vec![name],
            is_volatile: false,
        }
    }

    /// Compiles an expression over aggregates, such as `sum(a) / count(*)`, and adds them to
    /// `aggregation`. It reads their results, and the fields of `group`, from the record it is given.
    pub fn compile_aggregated<'a>(
        text: &str,
        group: &'a Schema,
        aggregation: &'a mut dyn Aggregation,
    ) -> Result<Self, Problem> {
        Self::of_aggregated_tree(text, &parse::parse(text)?, group, aggregation)
    }

    pub(crate) fn of_aggregated_tree<'a>(
        text: &str,
        tree: &Expr,
        group: &'a Schema,
        aggregation: &'a mut dyn Aggregation,
    ) -> Result<Self, Problem> {
        Compiler::new(group, Some(aggregation)).finish(text, tree)
    }

    /// The expression that is just a field, or a field within one, whatever characters the names hold.
    pub fn path(names: &[&str], schema: &Schema) -> Result<Self, Problem> {
        let path = names.iter().map(|name| Ident::new(*name)).collect();
        Compiler::new(schema, None).finish(&names.join("."), &Expr::CompoundIdentifier(path))
    }

    /// Checks that the result can be what is `wanted`.
    pub fn expect(self, wanted: Want) -> Result<Self, Problem> {
        Ok(Self { typed: self.typed.expect(wanted)?, ..self })
    }

    pub fn ty(&self) -> &Type {
        &self.typed.ty
    }

    /// Its value, if that is the same for every record.
    pub fn constant(&self) -> Option<&Value> {
        self.typed.code.constant()
    }

    /// Whether it only reads a field, or one aggregate's result, and so cannot fail.
    pub fn is_field(&self) -> bool {
        matches!(self.typed.code, code::Code::Field(_))
    }

    /// Whether it calls a function such as `now` or `random`, so that one record can give it different results.
    /// The arguments of an aggregate are expressions of their own, and do not count.
    pub fn is_volatile(&self) -> bool {
        self.is_volatile
    }

    /// The fields of the record that it reads.
    pub fn reads(&self) -> &FieldSet {
        &self.reads
    }

    /// The names that lead to the field that it is, or none if it is more than a field.
    pub(crate) fn as_path(&self) -> &[SmolStr] {
        &self.path
    }

    /// The field that it is, of the record itself or among the results of aggregates.
    pub(crate) fn field(&self) -> Option<&SmolStr> {
        if let code::Code::Field(field) = &self.typed.code { Some(field.name()) } else { None }
    }

    #[inline]
    pub fn eval<'a>(&'a self, record: &'a Record) -> Result<Cow<'a, Value>, Fault> {
        self.typed.code.eval(record).map_err(|fault| self.blame(&fault))
    }

    /// Like [`eval`](Self::eval), but a mere field is all that is decoded.
    #[inline]
    pub fn eval_packed(&self, row: &Row) -> Result<Value, Fault> {
        match &self.typed.code {
            code::Code::Field(field) => field.read(row),
            _ => self.eval(&row.unpack()?).map(Cow::into_owned),
        }
    }

    /// Its value, if it is a mere field that holds a whole number.
    #[inline]
    pub(crate) fn int_in(&self, row: &Row) -> Option<i64> {
        let code::Code::Field(field) = &self.typed.code else { return None };
        if let Scalar::Int(number) = field.scalar(row)? { Some(number) } else { None }
    }

    /// Whether the result is true, and neither false nor null.
    #[inline]
    pub fn holds(&self, record: &Record) -> Result<bool, Fault> {
        self.typed.code.test(record).map(|truth| truth == Some(true)).map_err(|fault| self.blame(&fault))
    }

    /// Adds the expression's text to a fault, which shows the user the field at fault.
    #[cold]
    pub fn blame(&self, fault: &str) -> Fault {
        format!("in `{}`: {fault}", self.text)
    }
}

/// Its text, on one line.
impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text.lines().map(str::trim).collect::<Vec<_>>().join(" "))
    }
}

//! Reaching into objects and lists: `a.b`, `a[1]`, `a[2:3]`.

use sqlparser::ast::{AccessExpr, Expr, Ident, Subscript};

use super::compile::{Compiler, unsupported};
use super::typed::{Typed, Want};
use super::{functions, parse};
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Fault, Field, Value};

/// Each link of a chain wraps the code before it, so evaluating recurses once for each.
const MAX_LINKS: usize = 32;

impl Compiler<'_> {
    pub(super) fn path(&mut self, path: &[Ident]) -> Result<Typed, Problem> {
        let [first, rest @ ..] = path else { return Err(unsupported()) };
        if rest.len() > MAX_LINKS {
            return Err(parse::too_complex());
        }
        let value =
            rest.iter().try_fold(self.field(&first.value)?, |object, name| member(object, &name.value))?;
        value.ty.note_read_whole();
        Ok(value)
    }

    pub(super) fn access(&mut self, root: &Expr, chain: &[AccessExpr]) -> Result<Typed, Problem> {
        if chain.len() > MAX_LINKS {
            return Err(parse::too_complex());
        }
        chain.iter().try_fold(self.compile(root)?, |value, link| match link {
            AccessExpr::Dot(Expr::Identifier(name)) => member(value, &name.value),
            AccessExpr::Subscript(Subscript::Index { index }) => element(value, self.compile(index)?),
            AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }) => {
                let mut bound = |bound: &Option<Expr>, default| match bound {
                    Some(bound) => self.compile(bound),
                    None => Ok(Typed::constant(Value::Int(default))),
                };
                functions::call("list_slice", vec![value, bound(lower_bound, 1)?, bound(upper_bound, -1)?])
            }
            _ => Err(unsupported()),
        })
    }
}

fn member(object: Typed, name: &str) -> Result<Typed, Problem> {
    let ty = match &object.ty {
        Type::Object(schema) => schema.field(name)?,
        open if open.is_open() => Type::Any,
        other => return Err(other.is_not("an object", "object").about(name)),
    };
    let (field, is_listed) =
        (Field::new(name), matches!(&object.ty, Type::Object(schema) if schema.lists(name)));
    let code = object.code.map(move |value| match value {
        Value::Object(fields) if is_listed => Ok(field.get(fields).clone()),
        Value::Object(fields) => field.get_in_any_case(fields).cloned(),
        other => Err(other.is_not("an object")),
    })?;
    Ok(Typed::new(code, ty))
}

fn element(container: Typed, index: Typed) -> Result<Typed, Problem> {
    if let Some(name) = index.text_constant() {
        return member(container, name);
    }
    let (container, index) = match container.ty {
        Type::Any | Type::Json | Type::Null => (container, index),
        Type::Object(_) => (container, index.expect(Want::Text)?),
        _ => (container.expect(Want::List)?, index.expect(Want::Number)?),
    };
    let ty = container.ty.item();
    Ok(Typed::new(container.code.zip(index.code, pick)?, ty))
}

/// Lists count from 1, or from the end when negative. Outside the list is null.
fn pick(container: &Value, index: &Value) -> Result<Value, Fault> {
    match (container, index) {
        (Value::Object(fields), Value::String(name)) => Ok(fields.get(name).clone()),
        (Value::Object(_), other) => Err(other.is_not("a field's name")),
        (Value::List(items), index) => {
            Ok(match index.to_i64().ok_or_else(|| index.is_not("a whole number"))? {
                0 => Value::Null,
                index => functions::item_at(items, if index > 0 { index - 1 } else { index }),
            })
        }
        (other, _) => Err(other.is_not("a list or an object")),
    }
}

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

/// The names of an expression that is just a field, or a field within one.
pub(super) fn plain_path(tree: &Expr) -> Option<&[Ident]> {
    match tree {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(path) => Some(path),
        _ => None,
    }
}

/// Of a nested record, a chain reads only the field that it goes on to. What it ends in is read whole.
impl Compiler<'_> {
    pub(super) fn path(&mut self, path: &[Ident]) -> Result<Typed, Problem> {
        self.follow(path).inspect(|value| self.reads.add_records_in(&value.ty))
    }

    pub(super) fn access(&mut self, root: &Expr, chain: &[AccessExpr]) -> Result<Typed, Problem> {
        if chain.len() > MAX_LINKS {
            return Err(parse::too_complex());
        }
        let root = match plain_path(root) {
            Some(path) => self.follow(path)?,
            None => self.compile(root)?,
        };
        let end = chain.iter().try_fold(root, |value, link| self.link(value, link));
        end.inspect(|value| self.reads.add_records_in(&value.ty))
    }

    fn follow(&mut self, path: &[Ident]) -> Result<Typed, Problem> {
        let [first, rest @ ..] = path else { return Err(unsupported()) };
        if rest.len() > MAX_LINKS {
            return Err(parse::too_complex());
        }
        rest.iter().try_fold(self.field(&first.value)?, |object, name| self.member(object, &name.value))
    }

    fn link(&mut self, value: Typed, link: &AccessExpr) -> Result<Typed, Problem> {
        match link {
            AccessExpr::Dot(Expr::Identifier(name)) => self.member(value, &name.value),
            AccessExpr::Subscript(Subscript::Index { index }) => {
                let index = self.compile(index)?;
                self.element(value, index)
            }
            AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }) => {
                self.reads.add_records_in(&value.ty);
                let mut bound = |bound: &Option<Expr>, default| match bound {
                    Some(bound) => self.compile(bound),
                    None => Ok(Typed::constant(Value::Int(default))),
                };
                functions::call("list_slice", vec![value, bound(lower_bound, 1)?, bound(upper_bound, -1)?])
            }
            _ => Err(unsupported()),
        }
    }

    fn member(&mut self, object: Typed, name: &str) -> Result<Typed, Problem> {
        let (ty, is_listed) = match &object.ty {
            Type::Object(schema) => {
                schema
                    .nesting()
                    .into_iter()
                    .for_each(|nesting| self.reads.within(nesting).insert(&name.into()));
                (schema.field(name)?, schema.lists(name))
            }
            open if open.is_open() => (Type::Any, false),
            other => return Err(other.is_not("an object", "object").about(name)),
        };
        let field = Field::new(name);
        let code = object.code.map(move |value| match value {
            Value::Object(fields) if is_listed => Ok(field.get(fields).clone()),
            Value::Object(fields) => field.get_in_any_case(fields).cloned(),
            other => Err(other.is_not("an object")),
        })?;
        Ok(Typed::new(code, ty))
    }

    fn element(&mut self, container: Typed, index: Typed) -> Result<Typed, Problem> {
        if let Some(name) = index.text_constant() {
            return self.member(container, name);
        }
        let (container, index) = match container.ty {
            Type::Any | Type::Json | Type::Null => (container, index),
            Type::Object(_) => {
                self.reads.add_records_in(&container.ty);
                (container, index.expect(Want::Text)?)
            }
            _ => (container.expect(Want::List)?, index.expect(Want::Number)?),
        };
        let ty = container.ty.item();
        Ok(Typed::new(container.code.zip(index.code, pick)?, ty))
    }
}

/// Lists count from 1, or from the end when negative. Outside the list is null.
pub(super) fn pick(container: &Value, index: &Value) -> Result<Value, Fault> {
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

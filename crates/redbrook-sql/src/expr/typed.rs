//! Type checks on the parts of an expression.

use super::cast::Target;
use super::code::Code;
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Value, json};

/// Code, and what is known of its result.
pub(super) struct Typed {
    pub(super) code: Code,
    pub(super) ty: Type,
}

/// What an operator or a function takes.
#[derive(Clone, Copy)]
pub enum Want {
    Any,
    Bool,
    Number,
    Text,
    /// Text with a meaning, such as a time zone. A constant is checked before the job runs.
    Checked(fn(&str) -> Result<(), Problem>),
    Timestamp,
    Interval,
    List,
    TextOrList,
}

impl Typed {
    pub(super) fn new(code: Code, ty: Type) -> Self {
        Self { code, ty }
    }

    pub(super) fn constant(value: Value) -> Self {
        Self { ty: Type::of(&value), code: Code::Constant(value) }
    }

    pub(super) fn condition(code: Code) -> Self {
        Self::new(code, Type::Bool)
    }

    pub(super) fn text_constant(&self) -> Option<&str> {
        match self.code.constant() {
            Some(Value::String(text)) => Some(text),
            _ => None,
        }
    }

    /// Checks that the result can be what is `wanted`.
    pub(super) fn expect(self, wanted: Want) -> Result<Self, Problem> {
        let (model, declared) = match wanted {
            Want::Any => return Ok(self),
            Want::Bool => (Type::Bool, "bool"),
            Want::Number => (Type::Number, "float"),
            Want::Timestamp => (Type::Timestamp, "timestamp"),
            Want::Interval => (Type::Interval, "float"),
            Want::List => (Type::list(Type::Any), "list"),
            Want::TextOrList if matches!(self.ty, Type::List(_)) => return Ok(self),
            Want::Text | Want::TextOrList => (Type::String, "string"),
            Want::Checked(check) => {
                self.text_constant().map(check).transpose()?;
                (Type::String, "string")
            }
        };
        let this = self.read_as(&model)?;
        if this.ty.either(&model).is_some() {
            return Ok(this);
        }
        let problem = this.ty.is_not(model.describe(), declared);
        Err(match &this.code {
            Code::Field(field) if problem.help.is_none() => {
                let (name, found) = (field.name(), this.ty.describe());
                Problem::new(format!("`{name}` is {found}, but it is used as {}", model.describe()))
                    .help("convert it with `cast`, or change its type under `fields`")
                    .about(name)
            }
            _ => problem,
        })
    }

    /// As in SQL, quoted text takes the type that its place calls for: `at > '2024-05-01'`.
    fn read_as(self, model: &Type) -> Result<Self, Problem> {
        let Some(text) = self.text_constant() else { return Ok(self) };
        let quoted = Value::string(text);
        let value = match model {
            Type::Bool => Target::Bool.cast(&quoted),
            Type::Timestamp => Target::Timestamp.cast(&quoted),
            Type::Interval => Target::Interval.cast(&quoted),
            number if number.is_number() => {
                json::number(text).map_err(|_| format!("'{text}' is not a number"))
            }
            _ => return Ok(self),
        };
        value.map(Self::constant).map_err(|fault| Problem::new(fault).about(text))
    }
}

/// Brings values that are compared with, or stand in for, each other to one type.
pub(super) fn unify(parts: Vec<Typed>) -> Result<(Vec<Code>, Type), Problem> {
    let decides = |part: &&Typed| part.text_constant().is_none() && !part.ty.is_open();
    let model = parts.iter().find(decides).map_or(Type::Any, |part| part.ty.clone());
    let (mut codes, mut common, mut known) = (Vec::new(), Type::Null, Type::Null);
    for part in parts {
        let Typed { code, ty } = part.read_as(&model)?;
        if !ty.is_open() {
            known = known.either(&ty).ok_or_else(|| mismatch(&known, &ty))?;
        }
        common = common.either(&ty).unwrap_or(Type::Any);
        codes.push(code);
    }
    Ok((codes, common))
}

fn mismatch(left: &Type, right: &Type) -> Problem {
    match (left, right) {
        (text @ Type::Undeclared(_), other) | (other, text @ Type::Undeclared(_)) => {
            let declared = match other {
                Type::Bool => "bool",
                Type::Timestamp => "timestamp",
                Type::List(_) => "list",
                Type::Object(_) => "object",
                _ => "float",
            };
            text.is_not(other.describe(), declared)
        }
        _ => {
            Problem::new(format!("{} cannot be compared or mixed with {}", left.describe(), right.describe()))
                .help("convert one of them with `cast`")
        }
    }
}

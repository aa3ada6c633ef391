//! What is known of records before any has been read.

mod field_set;

use std::sync::Arc;

use smol_str::SmolStr;

pub use self::field_set::FieldSet;
use crate::problem::Problem;
use crate::value::Value;

/// What is known of a value. Any value may also be null.
#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// Known only once the record is there, as with JSON.
    Any,
    /// Like `Any`, but taken out of JSON by a function. Text is then a JSON string, and is not parsed again.
    Json,
    Null,
    Bool,
    Int,
    Float,
    Decimal,
    /// An int, a float or a decimal.
    Number,
    String,
    /// Text from the named column of a text format, which `fields` does not list.
    Undeclared(SmolStr),
    Timestamp,
    Interval,
    List(Arc<Type>),
    Object(Arc<Schema>),
}

impl Type {
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Bool,
            Value::Int(_) => Self::Int,
            Value::Float(_) => Self::Float,
            Value::Decimal(_) => Self::Decimal,
            Value::String(_) => Self::String,
            Value::Timestamp(_) => Self::Timestamp,
            Value::Interval(_) => Self::Interval,
            Value::List(_) => Self::list(Self::Any),
            Value::Object(_) => Self::Object(Schema::new(Rest::Json).into()),
        }
    }

    pub fn list(item: Self) -> Self {
        Self::List(item.into())
    }

    /// The type of a list's items.
    pub fn item(&self) -> Self {
        match self {
            Self::List(item) => (**item).clone(),
            _ => Self::Any,
        }
    }

    /// A part of a key, as a value of this type. A key forgets whether a number was `1` or `1.0`.
    pub fn of_key_part(&self, part: &Value) -> Value {
        let typed = match self {
            Self::Float => part.to_f64().map(Value::Float),
            Self::Decimal => part.to_decimal().map(Value::Decimal),
            _ => None,
        };
        typed.unwrap_or_else(|| part.clone())
    }

    /// Whether only the record can tell if this fits where it is used.
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Any | Self::Json | Self::Null)
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Int | Self::Float | Self::Decimal | Self::Number)
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::String | Self::Undeclared(_))
    }

    /// The type of a value that has one of the two types, if SQL lets them meet.
    pub fn either(&self, other: &Self) -> Option<Self> {
        Some(match (self, other) {
            _ if self == other => self.clone(),
            (Self::Null, known) | (known, Self::Null) => known.clone(),
            (Self::Any | Self::Json, _) | (_, Self::Any | Self::Json) => Self::Any,
            _ if self.is_number() && other.is_number() => Self::Number,
            (Self::Undeclared(_), text) if text.is_text() => self.clone(),
            (Self::String, Self::Undeclared(_)) => other.clone(),
            (Self::List(left), Self::List(right)) => Self::list(left.either(right)?),
            (Self::Object(_), Self::Object(_)) => Self::Object(Schema::new(Rest::Json).into()),
            _ => return None,
        })
    }

    pub fn describe(&self) -> &'static str {
        match self {
            Self::Any | Self::Json => "a value",
            Self::Null => "null",
            Self::Bool => "a bool",
            Self::Int | Self::Float | Self::Decimal | Self::Number => "a number",
            Self::String | Self::Undeclared(_) => "text",
            Self::Timestamp => "a timestamp",
            Self::Interval => "an interval",
            Self::List(_) => "a list",
            Self::Object(_) => "an object",
        }
    }

    /// The problem with using this type as `wanted`, which `fields` would call `declared`.
    pub fn is_not(&self, wanted: &str, declared: &str) -> Problem {
        match self {
            Self::Undeclared(name) => Problem::new(format!("`{name}` is text, but it is used as {wanted}"))
                .help(format!("declare its type in the source, as in `fields: {{{name}: {declared}}}`"))
                .about(name),
            _ => Problem::new(format!("expected {wanted}, found {}", self.describe())),
        }
    }

    /// Undeclared text may hold numbers, which sort wrongly as text: `10` comes before `9`.
    pub fn check_orderable(&self) -> Result<(), Problem> {
        let Self::Undeclared(name) = self else { return Ok(()) };
        Err(Problem::new(format!("`{name}` is undeclared text, so its order is not known"))
            .help(format!(
                "declare its type in the source, as in `fields: {{{name}: float}}`, or as `string` to order it as text"
            ))
            .about(name))
    }
}

/// What is known of the fields that a [`Schema`] does not list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rest {
    /// There are none.
    Nothing,
    /// They come from JSON, with any type.
    Json,
    /// They come from a text format.
    Text,
}

/// Stands for one operator that puts records inside others, as a join does with its right side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nesting(pub(crate) usize);

/// What is known of the records at one point in a job.
#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    fields: Vec<(SmolStr, Type)>,
    rest: Rest,
    /// Set for the schema of a record inside another.
    nesting: Option<Nesting>,
    /// Whether the records are a database's changes, and still have their form.
    is_of_changes: bool,
}

impl Schema {
    pub fn new(rest: Rest) -> Self {
        Self { fields: Vec::new(), rest, nesting: None, is_of_changes: false }
    }

    pub fn of_changes() -> Self {
        Self { is_of_changes: true, ..Self::new(Rest::Nothing) }
    }

    pub fn is_of_changes(&self) -> bool {
        self.is_of_changes
    }

    /// The names of its fields, if it can have no others.
    pub fn all_names(&self) -> Option<Vec<SmolStr>> {
        (self.rest == Rest::Nothing).then(|| self.names().cloned().collect())
    }

    /// The names of the fields that it lists.
    pub(crate) fn names(&self) -> impl Iterator<Item = &SmolStr> {
        self.fields.iter().map(|(name, _)| name)
    }

    /// Without the fields whose names `is_kept` turns down.
    pub(crate) fn only(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        let fields = self.fields.iter().filter(|(name, _)| is_kept(name)).cloned().collect();
        Self { fields, ..Self::new(self.rest) }
    }

    /// With the fields of these objects in their places. Of two with one name, the first keeps it.
    pub(crate) fn spread(&self, objects: &[SmolStr]) -> Self {
        let is_text =
            |name: &SmolStr| matches!(self.field(name), Ok(Type::Object(it)) if it.rest == Rest::Text);
        let mut spread = Self::new(if objects.iter().all(is_text) { Rest::Text } else { Rest::Json });
        for own @ (name, ty) in &self.fields {
            let fields = match ty {
                Type::Object(object) if objects.contains(name) => &object.fields[..],
                _ if objects.contains(name) => &[],
                _ => std::slice::from_ref(own),
            };
            let new = Vec::from_iter(fields.iter().filter(|(name, _)| !spread.lists(name)).cloned());
            spread.fields.extend(new);
        }
        spread
    }

    /// The type of a field that holds such a record.
    pub(crate) fn nested(self, nesting: Nesting) -> Type {
        Type::Object(Arc::new(Self { nesting: Some(nesting), ..self }))
    }

    pub(crate) fn nesting(&self) -> Option<Nesting> {
        self.nesting
    }

    /// Adds a field of a result, in which no name may come twice.
    pub(crate) fn add(&mut self, name: &SmolStr, ty: Type) -> Result<(), Problem> {
        if self.lists(name) {
            return Err(given_twice(name));
        }
        self.fields.push((name.clone(), ty));
        Ok(())
    }

    pub fn set(&mut self, name: &SmolStr, ty: Type) {
        match self.fields.iter_mut().find(|(own, _)| own == name) {
            Some(field) => field.1 = ty,
            None => self.fields.push((name.clone(), ty)),
        }
    }

    pub fn lists(&self, name: &str) -> bool {
        self.fields.iter().any(|(own, _)| own == name)
    }

    /// The type of a field, or a problem if there can be no such field.
    pub fn field(&self, name: &str) -> Result<Type, Problem> {
        match (self.fields.iter().find(|(own, _)| own == name), self.rest) {
            (Some((_, ty)), _) => Ok(ty.clone()),
            (None, Rest::Json) => Ok(Type::Any),
            (None, Rest::Text) => Ok(Type::Undeclared(name.into())),
            (None, Rest::Nothing) => {
                Err(Problem::unknown("field", name, self.fields.iter().map(|(name, _)| name.as_str())))
            }
        }
    }
}

pub fn given_twice(name: &str) -> Problem {
    Problem::new(format!("the result would have two fields named `{name}`"))
        .help("give one of them another name")
}

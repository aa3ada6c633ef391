//! A source's `fields`.

use std::fmt;

use redbrook_sql::decode::{Conversion, TimeReader, Unit, check_format, time_zone};
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserializer, IntoDeserializer, MapAccess, Visitor};

use crate::yaml::{Spanned, described_as};

/// A type's name, or a mapping for a timestamp with options.
pub(super) enum Declaration {
    Name(TypeName),
    Timestamp(TimestampModel),
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename_all = "snake_case")]
pub(super) enum TypeName {
    #[serde(alias = "boolean")]
    Bool,
    #[serde(alias = "integer")]
    Int,
    #[serde(alias = "double")]
    Float,
    Decimal,
    #[serde(alias = "text")]
    String,
    Timestamp,
    List,
    Object,
    Any,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(super) struct TimestampModel {
    r#type: Spanned<TypeName>,
    unit: Option<Unit>,
    format: Option<Spanned<String>>,
    zone: Option<Spanned<String>>,
}

impl Declaration {
    /// `zone` is that of the source's `time`, which its other timestamps share.
    pub(super) fn conversion(&self, zone: Option<&Spanned<String>>) -> Result<Conversion, Problem> {
        Ok(match self {
            Self::Name(TypeName::Bool) => Conversion::Bool,
            Self::Name(TypeName::Int) => Conversion::Int,
            Self::Name(TypeName::Float) => Conversion::Float,
            Self::Name(TypeName::Decimal) => Conversion::Decimal,
            Self::Name(TypeName::String) => Conversion::String,
            Self::Name(TypeName::List) => Conversion::List,
            Self::Name(TypeName::Object) => Conversion::Object,
            Self::Name(TypeName::Any) => Conversion::Keep,
            Self::Name(TypeName::Timestamp) => Conversion::Timestamp(time_reader(None, None, zone)?),
            Self::Timestamp(model) if matches!(*model.r#type, TypeName::Timestamp) => Conversion::Timestamp(
                time_reader(model.unit, model.format.as_ref(), model.zone.as_ref().or(zone))?,
            ),
            Self::Timestamp(model) => {
                let problem = model.r#type.problem("only a timestamp takes options");
                return Err(problem.help("write any other type by its name alone, as in `amount: float`"));
            }
        })
    }
}

pub(super) fn time_reader(
    unit: Option<Unit>,
    format: Option<&Spanned<String>>,
    zone: Option<&Spanned<String>>,
) -> Result<TimeReader, Problem> {
    let mut reader = TimeReader { unit, ..TimeReader::default() };
    if let Some(format) = format {
        if unit.is_some() {
            return Err(format
                .problem("a time has a `unit` or a `format`, not both")
                .help("`unit` is for numbers"));
        }
        format.check(|format| check_format(format))?;
        reader.format = Some(format.as_str().into());
    }
    if let Some(zone) = zone {
        reader.zone = zone.check(|name| time_zone(name))?;
    }
    Ok(reader)
}

impl JsonSchema for Declaration {
    described_as!(|all| { "anyOf": [all.subschema_for::<TypeName>(), all.subschema_for::<TimestampModel>()] });
}

impl<'de> Deserialize<'de> for Declaration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DeclarationVisitor)
    }
}

struct DeclarationVisitor;

impl<'de> Visitor<'de> for DeclarationVisitor {
    type Value = Declaration;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a type such as `int`, `float` or `string`")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Declaration, E> {
        TypeName::deserialize(name.into_deserializer()).map(Declaration::Name)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Declaration, A::Error> {
        TimestampModel::deserialize(MapAccessDeserializer::new(map)).map(Declaration::Timestamp)
    }
}

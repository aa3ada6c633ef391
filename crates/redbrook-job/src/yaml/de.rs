//! Deserialising models from the tree.

use redbrook_sql::problem::{Problem, one_of};
use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, SeqAccess, Unexpected, Visitor};

use super::node::{Content, Node};

type Names = &'static [&'static str];
type Entry = (Node, Node);

impl Node {
    fn is_not(&self, expected: &str) -> Problem {
        let found = match &self.content {
            Content::Null(_) => Unexpected::Unit,
            Content::Literal(text) | Content::Text(text) => Unexpected::Str(text),
            Content::List(_) => Unexpected::Seq,
            Content::Map(_) => Unexpected::Map,
        };
        <Problem as de::Error>::invalid_type(found, &expected).at(&self.span)
    }

    /// `stdout:` with nothing after it is `stdout: {}`.
    fn entries(&self, expected: &str) -> Result<&[Entry], Problem> {
        match &self.content {
            Content::Map(entries) => Ok(entries),
            Content::Null(_) => Ok(&[]),
            _ => Err(self.is_not(expected)),
        }
    }

    fn placed<T>(&self, result: Result<T, Problem>) -> Result<T, Problem> {
        result.map_err(|problem| problem.at(&self.span))
    }
}

fn map<'de>(entries: impl IntoIterator<Item = &'de Entry>) -> impl de::MapAccess<'de, Error = Problem> {
    MapDeserializer::new(entries.into_iter().map(|(key, value)| (key, value)))
}

impl<'de> IntoDeserializer<'de, Problem> for &'de Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// A scalar is read as whatever the model calls for, so that a variable's text can be a number.
macro_rules! parsed {
    ($visit:ident, $expected:literal: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
            let value = self.scalar().and_then(|text| text.replace('_', "").to_lowercase().parse().ok());
            self.placed(visitor.$visit(value.ok_or_else(|| self.is_not($expected))?))
        }
    )*};
}

impl<'de> Deserializer<'de> for &'de Node {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.placed(match &self.content {
            Content::Null(_) => visitor.visit_unit(),
            Content::Literal(text) | Content::Text(text) => visitor.visit_borrowed_str(text),
            Content::List(items) => visitor.visit_seq(SeqDeserializer::new(items.iter())),
            Content::Map(entries) => visitor.visit_map(map(entries)),
        })
    }

    serde::forward_to_deserialize_any!(char bytes byte_buf unit unit_struct tuple ignored_any i128 u128);
    parsed!(visit_bool, "true or false": deserialize_bool);
    parsed!(visit_i64, "a whole number": deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    parsed!(visit_u64, "a whole number, 0 or more": deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    parsed!(visit_f64, "a number": deserialize_f32 deserialize_f64);

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let text = self
            .scalar()
            .ok_or_else(|| self.is_not("text").help("if this is meant as text, put it in double quotes"))?;
        self.placed(visitor.visit_borrowed_str(text))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.placed(visitor.visit_some(self))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &self.content {
            Content::List(_) => self.deserialize_any(visitor),
            Content::Null(_) => visitor.visit_seq(SeqDeserializer::new(std::iter::empty::<Self>())),
            _ => Err(self.is_not("a list").help("start each item with `- `")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.placed(visitor.visit_map(map(self.entries("a mapping of names")?)))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: Names,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let entries =
            self.entries(&format!("a mapping with keys such as {}", one_of(&keys[..keys.len().min(3)])))?;
        self.placed(visitor.visit_map(map(entries)))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        values: Names,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let value = self.scalar().ok_or_else(|| self.is_not(&one_of(values)))?;
        self.placed(visitor.visit_enum(BorrowedStrDeserializer::new(value)))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.placed(match (name, &self.content) {
            ("$JsonText", _) => visitor.visit_newtype_struct(self.to_json().into_deserializer()),
            ("$OneOrMany", content) if self.scalar().is_some() || matches!(content, Content::Map(_)) => {
                visitor.visit_newtype_struct(SeqDeserializer::new(std::iter::once(self)))
            }
            _ => visitor.visit_newtype_struct(self),
        })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.placed(match name {
            "$Spanned" => visitor.visit_seq(WithSpan::new(self, self)),
            "$OneOf" => visitor.visit_seq(Halves { node: self, common: &[] }),
            _ => self.deserialize_seq(visitor),
        })
    }
}

/// The three parts of a `Spanned`.
struct WithSpan<D> {
    bounds: std::array::IntoIter<usize, 2>,
    value: Option<D>,
}

impl<D> WithSpan<D> {
    fn new(place: &Node, value: D) -> Self {
        Self { bounds: [place.span.start, place.span.end].into_iter(), value: Some(value) }
    }
}

impl<'de, D: Deserializer<'de, Error = Problem>> SeqAccess<'de> for WithSpan<D> {
    type Error = Problem;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Problem> {
        match self.bounds.next() {
            Some(bound) => seed.deserialize(bound.into_deserializer()).map(Some),
            None => self.value.take().map(|value| seed.deserialize(value)).transpose(),
        }
    }
}

/// The two halves of a `OneOf`. The struct comes first, and so tells which keys are left for the enum.
struct Halves<'de> {
    node: &'de Node,
    common: Names,
}

impl<'de> Halves<'de> {
    fn entries(&self, common: bool) -> Result<Vec<&'de Entry>, Problem> {
        let is_common = |key: &Node| key.scalar().is_some_and(|key| self.common.contains(&key));
        Ok(self.node.entries("a mapping")?.iter().filter(|(key, _)| is_common(key) == common).collect())
    }
}

impl<'de> SeqAccess<'de> for Halves<'de> {
    type Error = Problem;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Problem> {
        seed.deserialize(self).map(Some)
    }
}

impl<'de> Deserializer<'de> for &mut Halves<'de> {
    type Error = Problem;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: Names,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.common = keys;
        visitor.visit_map(map(self.entries(true)?))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let place = self.entries(false)?.first().map_or(self.node, |(key, _)| key);
        visitor.visit_seq(WithSpan::new(place, self))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        what: &str,
        kinds: Names,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let entries = self.entries(false)?;
        let mut names = Vec::new();
        for (key, _) in &entries {
            let name = key.scalar().ok_or_else(|| key.is_not("a key"))?;
            if !kinds.contains(&name) {
                return Err(
                    Problem::unknown("key", name, kinds.iter().chain(self.common).copied()).at(&key.span)
                );
            }
            names.push(name);
        }
        match entries[..] {
            [] => Err(Problem::new(format!("a {what} needs one of {}", one_of(kinds)))),
            [entry] => entry.0.placed(visitor.visit_enum(MapAccessDeserializer::new(map([entry])))),
            [_, (second, _), ..] => {
                Err(Problem::new(format!("a {what} cannot be both `{}` and `{}`", names[0], names[1]))
                    .help("in a list, start each item with `- `")
                    .at(&second.span))
            }
        }
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.node.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple map identifier ignored_any
    }
}

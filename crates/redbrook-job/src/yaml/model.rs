//! Building blocks for the models of a job file's parts.
//!
//! Serde's own `flatten` and `untagged` buffer their input, which loses its place in the file. These
//! types do the same jobs by asking the deserializer, which knows them by name.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, Range};

use redbrook_sql::problem::Problem;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use smol_str::SmolStr;

/// A value with its place in the file.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(from = "Parts<T>")]
pub(crate) struct Spanned<T> {
    span: Range<usize>,
    value: T,
}

#[derive(serde::Deserialize)]
#[serde(rename = "$Spanned")]
struct Parts<T>(usize, usize, T);

impl<T> From<Parts<T>> for Spanned<T> {
    fn from(Parts(start, end, value): Parts<T>) -> Self {
        Self { span: start..end, value }
    }
}

impl<T> Spanned<T> {
    /// A value that no file holds.
    pub(crate) fn nowhere(value: T) -> Self {
        Self { span: 0..0, value }
    }

    pub(crate) fn into_inner(self) -> T {
        self.value
    }

    /// Another value in its place.
    #[cfg(any(feature = "elasticsearch", feature = "postgres"))]
    pub(crate) fn with<U>(&self, value: U) -> Spanned<U> {
        Spanned { span: self.span.clone(), value }
    }

    pub(crate) fn problem(&self, cause: impl Into<String>) -> Problem {
        Problem::new(cause).at(&self.span)
    }

    /// Turns the value into what it describes, and places any problem here.
    pub(crate) fn try_map<U>(self, f: impl FnOnce(T) -> Result<U, Problem>) -> Result<U, Problem> {
        f(self.value).map_err(|problem| problem.at(&self.span))
    }

    /// Applies `check`, and places its problem here.
    pub(crate) fn check<'a, U>(
        &'a self,
        check: impl FnOnce(&'a T) -> Result<U, Problem>,
    ) -> Result<U, Problem> {
        check(&self.value).map_err(|problem| problem.at(&self.span))
    }
}

impl<T> Deref for Spanned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// A mapping with the keys of the struct `Common`, and one more that names a variant of the enum `Kind`.
#[derive(Debug, serde::Deserialize)]
#[serde(rename = "$OneOf")]
pub(crate) struct OneOf<Common, Kind>(pub(crate) Common, pub(crate) Spanned<Kind>);

/// A list, or its only item.
#[derive(Debug, serde::Deserialize)]
#[serde(rename = "$OneOrMany")]
pub(crate) struct OneOrMany<T>(pub(crate) Vec<T>);

/// Any value, as JSON.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(rename = "$JsonText")]
pub(crate) struct JsonText(pub(crate) String);

/// A mapping of names, in the order they were written.
#[derive(Debug)]
pub(crate) struct Entries<T>(pub(crate) Vec<(Spanned<SmolStr>, T)>);

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct EntriesVisitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for EntriesVisitor<T> {
            type Value = Entries<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a mapping of names")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Entries<T>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Entries)
            }
        }

        deserializer.deserialize_map(EntriesVisitor(PhantomData))
    }
}

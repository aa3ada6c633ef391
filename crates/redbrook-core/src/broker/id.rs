use std::fmt;
use std::ops::Deref;

use smol_str::SmolStr;

/// A broker's name for a message. It is text, and a short one needs no allocation.
///
/// ```
/// # use redbrook_core::broker::MessageId;
/// assert_eq!(&*MessageId::from_iter(["2", ":", "41"]), "2:41");
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(SmolStr);

impl Deref for MessageId {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<&str> for MessageId {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for MessageId {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

/// Joins its parts.
impl<'a> FromIterator<&'a str> for MessageId {
    #[inline]
    fn from_iter<I: IntoIterator<Item = &'a str>>(parts: I) -> Self {
        Self(parts.into_iter().collect())
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

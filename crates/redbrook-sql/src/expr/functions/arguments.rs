//! The values that a function is called with.

use redbrook_core::Timestamp;

use crate::value::{Fault, Interval, Value};

/// Their number has been checked. Their types are checked as they are read.
#[derive(Clone, Copy)]
pub(super) struct Arguments<'a>(pub(super) &'a [&'a Value]);

impl<'a> Arguments<'a> {
    #[inline]
    pub(super) fn value(self, index: usize) -> &'a Value {
        self.0[index]
    }

    #[inline]
    pub(super) fn text(self, index: usize) -> Result<&'a str, Fault> {
        match self.value(index) {
            Value::String(text) => Ok(text),
            other => Err(other.is_not("text")),
        }
    }

    #[inline]
    pub(super) fn int(self, index: usize) -> Result<i64, Fault> {
        self.value(index).to_i64().ok_or_else(|| self.value(index).is_not("a whole number"))
    }

    pub(super) fn float(self, index: usize) -> Result<f64, Fault> {
        self.value(index).to_f64().ok_or_else(|| self.value(index).is_not("a number"))
    }

    #[inline]
    pub(super) fn timestamp(self, index: usize) -> Result<Timestamp, Fault> {
        match self.value(index) {
            Value::Timestamp(time) => Ok(*time),
            other => Err(other.is_not("a timestamp")),
        }
    }

    pub(super) fn interval(self, index: usize) -> Result<Interval, Fault> {
        match self.value(index) {
            Value::Interval(interval) => Ok(*interval),
            other => Err(other.is_not("an interval")),
        }
    }

    pub(super) fn list(self, index: usize) -> Result<&'a [Value], Fault> {
        match self.value(index) {
            Value::List(items) => Ok(items),
            other => Err(other.is_not("a list")),
        }
    }

    /// An optional argument, read by `read`.
    pub(super) fn or<T>(
        self,
        index: usize,
        read: fn(Self, usize) -> Result<T, Fault>,
        default: T,
    ) -> Result<T, Fault> {
        if index < self.0.len() { read(self, index) } else { Ok(default) }
    }
}

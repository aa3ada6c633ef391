//! The compiled form of an expression.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::value::{Fault, Field, Record, Value};

type Closure<T> = Box<dyn Fn(&Record) -> Result<T, Fault> + Send + Sync>;

/// Constants and fields are cases of their own so that they are read in place, with no call or copy.
pub(super) enum Code {
    Constant(Value),
    Field(Field),
    Value(Closure<Value>),
    /// Gives true, false or SQL's unknown.
    Test(Closure<Option<bool>>),
}

impl Code {
    pub(super) fn value(f: impl Fn(&Record) -> Result<Value, Fault> + Send + Sync + 'static) -> Self {
        Self::Value(Box::new(f))
    }

    pub(super) fn condition(
        f: impl Fn(&Record) -> Result<Option<bool>, Fault> + Send + Sync + 'static,
    ) -> Self {
        Self::Test(Box::new(f))
    }

    /// Applies `f` to a value. Null gives null.
    pub(super) fn map(
        self,
        f: impl Fn(&Value) -> Result<Value, Fault> + Send + Sync + 'static,
    ) -> Result<Self, Fault> {
        let constant = self.constant().is_some();
        Self::value(move |record| match &*self.eval(record)? {
            Value::Null => Ok(Value::Null),
            value => f(value),
        })
        .folded_if(constant)
    }

    /// Applies `f` to two values. Null in either gives null.
    pub(super) fn zip(
        self,
        other: Self,
        f: impl Fn(&Value, &Value) -> Result<Value, Fault> + Send + Sync + 'static,
    ) -> Result<Self, Fault> {
        let constant = self.constant().is_some() && other.constant().is_some();
        Self::value(move |record| match (&*self.eval(record)?, &*other.eval(record)?) {
            (Value::Null, _) | (_, Value::Null) => Ok(Value::Null),
            (left, right) => f(left, right),
        })
        .folded_if(constant)
    }

    /// Applies `f` to any number of values, nulls included. With none, it is called for each record.
    pub(super) fn apply(
        arguments: Vec<Self>,
        f: impl Fn(&[&Value]) -> Result<Value, Fault> + Send + Sync + 'static,
    ) -> Result<Self, Fault> {
        let constant = !arguments.is_empty() && arguments.iter().all(|code| code.constant().is_some());
        Self::value(move |record| match &arguments[..] {
            [a] => f(&[&*a.eval(record)?]),
            [a, b] => f(&[&*a.eval(record)?, &*b.eval(record)?]),
            [a, b, c] => f(&[&*a.eval(record)?, &*b.eval(record)?, &*c.eval(record)?]),
            many => {
                let values: SmallVec<[_; 6]> =
                    many.iter().map(|it| it.eval(record)).collect::<Result<_, _>>()?;
                f(&values.iter().map(|value| &**value).collect::<SmallVec<[_; 6]>>())
            }
        })
        .folded_if(constant)
    }

    pub(super) fn constant(&self) -> Option<&Value> {
        match self {
            Self::Constant(value) => Some(value),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn eval<'a>(&'a self, record: &'a Record) -> Result<Cow<'a, Value>, Fault> {
        match self {
            Self::Constant(value) => Ok(Cow::Borrowed(value)),
            Self::Field(field) => Ok(Cow::Borrowed(field.get(record))),
            Self::Value(f) => f(record).map(Cow::Owned),
            Self::Test(f) => Ok(Cow::Owned(f(record)?.map_or(Value::Null, Value::Bool))),
        }
    }

    #[inline]
    pub(super) fn test(&self, record: &Record) -> Result<Option<bool>, Fault> {
        if let Self::Test(f) = self {
            return f(record);
        }
        match &*self.eval(record)? {
            Value::Null => Ok(None),
            Value::Bool(truth) => Ok(Some(*truth)),
            other => Err(other.is_not("true or false")),
        }
    }

    fn folded_if(self, constant: bool) -> Result<Self, Fault> {
        if !constant {
            return Ok(self);
        }
        Ok(Self::Constant(self.eval(&Record::default())?.into_owned()))
    }
}

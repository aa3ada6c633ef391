//! Text arguments that are parsed before they are used: units, zones and formats.

use std::borrow::Cow;

use super::Arguments;
use crate::expr::typed::Typed;
use crate::problem::Problem;
use crate::value::Fault;

type Parse<T> = fn(&str) -> Result<T, Problem>;

/// A constant is parsed once, so a mistake in it is found before the job runs.
pub(super) enum Prepared<T> {
    Constant(T),
    Varying { index: usize, parse: Parse<T> },
}

impl<T: Clone> Prepared<T> {
    pub(super) fn new(arguments: &[Typed], index: usize, parse: Parse<T>) -> Result<Self, Problem> {
        match arguments[index].text_constant() {
            Some(text) => parse(text).map(Self::Constant).map_err(|problem| problem.about(text)),
            None => Ok(Self::Varying { index, parse }),
        }
    }

    #[inline]
    pub(super) fn get(&self, a: Arguments) -> Result<Cow<'_, T>, Fault> {
        match self {
            Self::Constant(parsed) => Ok(Cow::Borrowed(parsed)),
            Self::Varying { index, parse } => {
                parse(a.text(*index)?).map(Cow::Owned).map_err(|problem| problem.to_string())
            }
        }
    }
}

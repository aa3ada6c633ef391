//! Functions that choose among their arguments.

use std::cmp::Ordering;

use super::{Function, compiled};
use crate::expr::Want::{Any, Bool};
use crate::expr::logic;

pub(super) const FUNCTIONS: &[Function] = &[
    compiled("coalesce", &[Any], logic::coalesce).variadic(),
    compiled("ifnull", &[Any, Any], logic::coalesce),
    compiled("nullif", &[Any, Any], logic::null_if),
    compiled("if", &[Bool, Any, Any], |mut arguments| {
        let results = arguments.split_off(1);
        logic::choose(arguments, results)
    }),
    compiled("greatest", &[Any], |arguments| logic::extreme(arguments, Ordering::Greater)).variadic(),
    compiled("least", &[Any], |arguments| logic::extreme(arguments, Ordering::Less)).variadic(),
];

//! Rules that move the operators of a bound query, a file for each.

mod conjuncts;
mod decorrelate;
mod order_joins;
mod push_filters;

pub(super) use self::conjuncts::conjuncts;
pub(super) use self::decorrelate::decorrelate;
pub(super) use self::push_filters::push_filters;

//! Looks for a sequence of records among those of each key.

mod definition;
mod found;
mod links;
mod moves;
mod operator;
mod partials;
mod stage;

pub use definition::{Overlap, Pattern};
pub use found::{Match, SoFar};
pub(crate) use operator::{Matcher, TIMED_OUT};
pub use stage::{Follows, Stage};

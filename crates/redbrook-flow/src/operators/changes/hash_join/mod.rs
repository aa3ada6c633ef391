//! A symmetric hash join: each side keeps its rows by key, and each change to one side probes the other.

mod deferred;
mod kind;
mod operator;
mod probe;
mod results;
mod side;
mod work;

use redbrook_core::Cause;

pub use self::kind::{JoinKind, Joined};
pub(crate) use self::operator::HashJoin;
use crate::Weighted;
use crate::event::Event;
use crate::operators::join::Condition;

const LEFT: usize = 0;
const RIGHT: usize = 1;

/// A row with no key matches nothing.
type Arrival<K, T> = Event<(Option<K>, Weighted<T>)>;

/// Makes a result with this weight.
pub(crate) type Make<T, O> = Box<dyn Fn(&Joined<'_, T>, i64) -> Result<O, Cause> + Send + Sync>;

pub(crate) struct Rules<T, O> {
    pub kind: JoinKind,
    /// Whether each input can take rows back.
    pub changes: [bool; 2],
    /// Whether all rows have one key, and the right input has one row at most.
    pub is_scalar: bool,
    pub condition: Condition<T, T>,
    pub make: Make<T, O>,
    /// Nets a turn's results, if they have weights.
    pub net: fn(&mut Vec<Event<O>>),
}

//! Top-N and window functions: results that depend on a row's place among the others of its key.
//!
//! | Operator | Takes | Gives |
//! |---|---|---|
//! | [`Revising`] | Changes | Each row's result, and anew when other rows change it |
//! | [`Settling`] | Appends | Each row's result once, when the watermark has passed it |
//! | [`Leaders`] | Appends | What `Revising` would for a short top-N, from less state |

mod function;
mod leaders;
mod revising;
mod settling;
mod top;

use redbrook_core::Timestamp;

pub use self::function::{Affected, Changed, Revise, Settle, WindowFunction, follow};
pub(crate) use self::leaders::{Leaders, ShortKey};
pub(crate) use self::revising::Revising;
pub(crate) use self::settling::Settling;
pub use self::top::{Ranking, Top};
use crate::event::Stamp;
use crate::operators::contract::{Scale, Turn};

/// A result that can change comes from no one record.
const UNSTAMPED: Stamp = Stamp { time: Timestamp::MIN, split: Stamp::NO_SPLIT, position: 0 };

fn has_ended(turn: &Turn<'_>) -> bool {
    turn.watermark == Timestamp::MAX
}

/// To be called before the input is taken.
fn note_input(scale: &mut Scale, turn: &Turn<'_>) {
    turn.inputs[0].records.iter().for_each(|chunk| scale.note_size(chunk.largest));
}

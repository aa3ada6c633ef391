//! Brings the records that a destination refuses back into the job, as dead letters.
//!
//! They are known only on delivery, after their task has committed and perhaps ended. So a sink that may refuse feeds a
//! stage of its own. Each commit that has records for the sink has an empty batch for that stage, which is filled and
//! posted once the sink has answered. The inbox's marker then makes the dead letters exactly once.

use bytes::Bytes;
use redbrook_core::sink::Refusal;
use redbrook_core::{Origin, Reason, Result, Timestamp};
use serde::{Deserialize, Serialize};

use super::contract::{NodeId, Turn};
use crate::batch;
use crate::data;
use crate::event::{Event, Stamp};

/// The kind of the step that takes them.
pub(crate) const KIND: &str = "refusals";

/// It names its sink itself, since an upgrade can bring it to the step of another.
#[derive(Serialize, Deserialize)]
pub(crate) struct Refused {
    step: String,
    place: String,
    record: Bytes,
    cause: String,
}

/// The exchange that carries a sink's refusals.
pub(crate) fn exchange_of(sink: NodeId) -> NodeId {
    sink + 1
}

/// Makes a dead letter of each.
pub(crate) fn give_up(turn: &mut Turn<'_>) -> Result<()> {
    for Event { value: Refused { step, place, record, cause }, .. } in turn.take::<Refused>(0) {
        turn.task.refused += 1;
        turn.task.give_up(Reason::Rejected, cause, Origin { place, raw: record.into() }, &step)?;
    }
    Ok(())
}

/// Refusals, as the exchange would have sent them.
pub(crate) fn packed(step: &str, sink: &str, refusals: Vec<Refusal>) -> Result<Bytes> {
    let (mut batch, stamp) = (batch::Writer::default(), Stamp::new(Timestamp::MIN, Stamp::NO_SPLIT, 0));
    for Refusal { record, cause, .. } in refusals {
        let value = Refused { step: step.into(), place: sink.into(), record, cause };
        batch.push(stamp, Timestamp::MIN, &value).map_err(data::unstorable)?;
    }
    batch.finish().map_err(data::unstorable)
}

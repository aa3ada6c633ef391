//! Savepoints of format 1. They are framed as they are now, and only their pieces differ.

use bytes::Bytes;
use redbrook_core::store::Field;
use redbrook_core::{Result, TaskId};
use serde::Deserialize;

use super::messages::Section;
use super::msgpack::decode_versioned;
use super::progress::Progress;
use super::tables::Conversion;
use crate::shared::manifest::Manifest;
use crate::state::log::InStore;
use crate::worker::savepoint::{PartSink, SavepointPart};

pub(in crate::worker::savepoint) const FIRST_LINE: &[u8] = b"redbrook savepoint 1\n";

#[derive(Deserialize)]
enum Piece {
    Manifest(Bytes),
    Task(TaskId, Box<Progress>),
    /// Those of one step come one after another.
    State(TaskId, usize, Vec<Field>),
    InFlight(TaskId, Section),
    End,
}

/// The frame of the piece with this number, if the savepoint has format 1.
pub(in crate::worker::savepoint) async fn piece_in_store(
    at: InStore<'_>,
    number: u64,
) -> Result<Option<Bytes>> {
    let Some(door) = at.store.format1() else { return Ok(None) };
    door.field(at.job, at.task, "pieces", number.to_string().into()).await
}

/// Makes the parts of a savepoint out of its pieces.
pub(in crate::worker::savepoint) struct Pieces<'a> {
    manifest: &'a Manifest,
    step: Option<Conversion>,
}

impl<'a> Pieces<'a> {
    pub(in crate::worker::savepoint) fn of(manifest: &'a Manifest) -> Self {
        Self { manifest, step: None }
    }

    /// The part that opens the savepoint. Any other than a manifest shows as its end.
    pub(in crate::worker::savepoint) fn first(encoded: &[u8]) -> Result<SavepointPart> {
        Ok(match decode_versioned(encoded)? {
            Piece::Manifest(json) => SavepointPart::Manifest(json),
            _ => SavepointPart::End,
        })
    }

    /// Says whether more pieces follow.
    pub(in crate::worker::savepoint) async fn put(
        &mut self,
        encoded: &[u8],
        sink: &mut dyn PartSink,
    ) -> Result<bool> {
        let piece = decode_versioned(encoded)?;
        let goes_on = |step: &Conversion| matches!(piece, Piece::State(task, place, _) if (task, place) == (step.task, step.place));
        if let Some(step) = self.step.take_if(|step| !goes_on(step)) {
            step.finish(sink).await?;
        }
        match piece {
            Piece::Task(task, progress) => {
                sink.put(SavepointPart::Task(task, Box::new((*progress).into()))).await?
            }
            Piece::State(task, place, fields) => {
                let step =
                    self.step.take().map_or_else(|| Conversion::new(self.manifest, task, place), Ok)?;
                self.step.insert(step).put(fields, sink).await?;
            }
            Piece::InFlight(task, section) => {
                sink.put(SavepointPart::InFlight(task, section.convert(self.manifest.step(task, 0)?)?))
                    .await?;
            }
            Piece::Manifest(_) => {}
            Piece::End => return Ok(false),
        }
        Ok(true)
    }
}

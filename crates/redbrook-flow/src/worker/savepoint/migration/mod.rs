//! Reads format 1, which nothing else in the engine knows of.
//!
//! A job in format 1 moves to a new generation at its first run, as in an upgrade. This module gives the import what
//! the old generation holds as if it were of the newest format. One swap of the manifest then
//! makes the new generation current. So a crash leaves the job whole in one format or the other, and from the swap on,
//! workers that read only format 1 refuse the job.
//!
//! Manifests, dead letters and the other JSON documents are alike in both formats.

mod archive;
pub(in crate::worker) mod attempts;
mod fields;
mod keys;
mod messages;
mod msgpack;
mod progress;
mod tables;

use bytes::Bytes;
use redbrook_core::store::Head;
use redbrook_core::{Result, TaskId};

pub(super) use self::archive::{FIRST_LINE, Pieces, piece_in_store};
pub(super) use self::fields::copy_state;
pub(in crate::worker) use self::fields::{field, fields_of_key};
pub(in crate::worker) use self::keys::Rekey;
use crate::operators::contract::Section;
use crate::shared::manifest::Manifest;
use crate::shared::progress::Progress;
use crate::task::outbox::OutboxEntry;

/// Whether a generation is stored in format 1.
pub(in crate::worker) fn is_due(manifest: &Manifest) -> bool {
    manifest.format == 1
}

/// The progress of a task of a generation in either format.
pub(in crate::worker) fn progress(manifest: &Manifest, head: &Head) -> Result<Progress> {
    match is_due(manifest) && head.epoch > 0 {
        true => msgpack::decode_versioned::<progress::Progress>(&head.progress).map(Progress::from),
        false => Progress::of(head),
    }
}

/// An entry of an outbox in either format. What it has for inboxes is read with [`sections`].
pub(super) fn outbox_entry(manifest: &Manifest, stored: Bytes) -> Result<OutboxEntry> {
    if is_due(manifest) { messages::outbox_entry(&stored) } else { OutboxEntry::decode(stored) }
}

/// The sections of a batch for the task `to`, in either format.
pub(super) fn sections(manifest: &Manifest, to: TaskId, payload: Bytes) -> Result<Vec<Section>> {
    if !is_due(manifest) {
        return Section::split(payload);
    }
    let sections: Vec<messages::Section> = msgpack::decode_versioned(&payload)?;
    sections.into_iter().map(|section| section.convert(manifest.step(to, 0)?)).collect()
}

/// A batch of a sink's refusals, for an inbox of a generation in either format.
pub(super) fn refusals_payload(manifest: &Manifest, sections: Vec<Section>) -> Result<Bytes> {
    if !is_due(manifest) {
        return Section::join(sections);
    }
    let sections = sections.into_iter().map(messages::Section::for_one_task).collect::<Result<Vec<_>>>()?;
    Ok(msgpack::versioned(&msgpack::encode(&sections)?).into())
}

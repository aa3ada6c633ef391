//! The steps that every job is made of.

pub(crate) mod event_time;
pub(crate) mod exchange;
pub(crate) mod late;
pub(crate) mod read;
mod transform;
mod union;
pub(crate) mod write;

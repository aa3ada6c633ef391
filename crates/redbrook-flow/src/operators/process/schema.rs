//! What a process has declared.

use std::sync::Arc;

use super::outputs::AnyBuffer;
use crate::state::{Kind, KindId};

/// The collections that every process has, ahead of the declared ones.
pub(crate) const WAITING_RECORDS: KindId = 0;
pub(crate) const EVENT_TIMERS: KindId = 1;
pub(crate) const PROCESSING_TIMERS: KindId = 2;
pub(crate) const BUILT_IN: usize = 3;

pub(crate) type NewBuffer = fn() -> Box<dyn AnyBuffer>;

/// What a step's tasks need of its declarations.
pub(crate) struct Schema {
    pub owner: u64,
    pub kinds: Arc<[Kind]>,
    pub buffers: Vec<NewBuffer>,
}

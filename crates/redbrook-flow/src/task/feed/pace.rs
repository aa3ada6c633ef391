//! Keeps a split from running so far ahead of the others that its open windows fill memory.

use std::collections::VecDeque;

use redbrook_core::Timestamp;

use crate::graph::plan::Stage;
use crate::shared::view::JobView;

/// How many records a split may read beyond the watermark of the slowest. Memory goes by records rather than by
/// time, so this needs no tuning to the data.
const MOST_AHEAD: u64 = 100_000;

#[derive(Default)]
pub(super) struct Pace {
    /// The batches that left the split's watermark beyond the slowest one's: that watermark, and their size.
    ahead: VecDeque<(Timestamp, u64)>,
    records_ahead: u64,
}

impl Pace {
    pub(super) fn has_read(&mut self, records: u64, watermark: Timestamp) {
        if records > 0 {
            self.ahead.push_back((watermark, records));
            self.records_ahead += records;
        }
    }

    pub(super) fn may_read(&mut self, stage: &Stage, view: &JobView) -> bool {
        // A split with no backlog cannot be hurried, so waiting for it would only starve this one.
        let behind = view.stages(&stage.peers).filter(|peer| peer.has_backlog());
        let slowest =
            behind.map(|peer| peer.frontier.unwrap_or_default().watermark).min().unwrap_or(Timestamp::MAX);
        while let Some((_, records)) = self.ahead.pop_front_if(|(watermark, _)| *watermark <= slowest) {
            self.records_ahead -= records;
        }
        self.records_ahead < MOST_AHEAD
            && !view.stages(&stage.peers).any(|peer| peer.waking)
            && !view
                .stages(&stage.tables)
                .any(|table| table.has_backlog() || (table.waking && !table.finished))
    }
}

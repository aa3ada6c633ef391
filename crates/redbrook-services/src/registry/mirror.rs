//! A copy of one service's instances, which catches up by reading only what changed.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use redbrook_core::{Error, Result};
use tokio::time::Instant;

use super::table::{CHECKSUM_BITS, InstanceTable, Page};
use super::{Filter, Instance, Instances};

pub(super) struct Mirror {
    pub(super) table: InstanceTable,
    /// As [`Page::is_in_doubt`], at the last read.
    pub(super) is_in_doubt: bool,
    filter: Filter,
    known: BTreeMap<String, Known>,
    version: u64,
    checksum: u64,
    /// How many of the known are [`Presence::Lost`], or more.
    lost: usize,
    is_changed: bool,
}

struct Known {
    instance: Arc<Instance>,
    passes: bool,
    presence: Presence,
}

#[derive(Clone, Copy)]
enum Presence {
    Stored {
        version: u64,
        ttl: Option<std::time::Duration>,
    },
    /// The server no longer has it, and never removed it. It has until then to register again, so that a restart of
    /// the server does not leave callers with nobody to call. A permanent one has no such time, and stays until it is
    /// deregistered.
    Lost {
        until: Option<Instant>,
    },
}

impl Mirror {
    pub(super) fn new(table: InstanceTable, filter: Filter) -> Self {
        Self {
            table,
            is_in_doubt: false,
            filter,
            known: BTreeMap::new(),
            version: 0,
            checksum: 0,
            lost: 0,
            is_changed: false,
        }
    }

    /// Catches up with the server, and returns whether the instances may have changed. The server first expires those
    /// that are overdue.
    pub(super) async fn catch_up(&mut self) -> Result<bool> {
        let mut has_started_over = false;
        let mut missed_removals = false;
        loop {
            let page = self.table.read(self.version).await?;
            let (has_more, checksum) = (page.has_more, page.checksum);
            missed_removals |= page.forgotten > self.version;
            self.apply(page);
            if has_more {
                continue;
            }
            if self.checksum & CHECKSUM_BITS == checksum {
                self.drop_overdue();
                if has_started_over {
                    self.warn_of_lost_permanent();
                }
                return Ok(mem::take(&mut self.is_changed));
            }
            self.start_over(missed_removals);
            if mem::replace(&mut has_started_over, true) {
                let service = &self.table.service;
                return Err(Error::unavailable(format!(
                    "the instances of {service} change faster than they are read"
                )));
            }
        }
    }

    /// Those that pass the filter.
    pub(super) fn instances(&self) -> Instances {
        self.known.values().filter(|known| known.passes).map(|known| known.instance.clone()).collect()
    }

    fn apply(&mut self, page: Page) {
        for id in &page.removed {
            let old = self.known.remove(id);
            self.note_gone(old);
        }
        for entry in page.entries {
            let passes = self.filter.matches(&entry.instance.metadata);
            let presence = Presence::Stored { version: entry.version, ttl: entry.ttl };
            self.checksum = self.checksum.wrapping_add(entry.version);
            self.is_changed |= passes;
            let old = self
                .known
                .insert(entry.instance.id.clone(), Known { instance: entry.instance, passes, presence });
            self.note_gone(old);
        }
        (self.version, self.is_in_doubt) = (page.reached, page.is_in_doubt);
    }

    fn note_gone(&mut self, old: Option<Known>) {
        let Some(old) = old else { return };
        self.is_changed |= old.passes;
        if let Presence::Stored { version, .. } = old.presence {
            self.checksum = self.checksum.wrapping_sub(version);
        }
    }

    /// The copy is wrong: the server lost data, or it has forgotten removals that were not read in time.
    fn start_over(&mut self, missed_removals: bool) {
        let now = Instant::now();
        for known in self.known.values_mut() {
            if missed_removals {
                known.presence = Presence::Lost { until: Some(now) };
            } else if let Presence::Stored { ttl, .. } = known.presence {
                known.presence = Presence::Lost { until: ttl.map(|ttl| now + ttl) };
            }
        }
        (self.version, self.checksum, self.lost) = (0, 0, self.known.len());
    }

    fn warn_of_lost_permanent(&self) {
        for (id, known) in &self.known {
            if let Presence::Lost { until: None } = known.presence {
                let service = &self.table.service;
                tracing::warn!(
                    "the server has lost the permanent instance {id} of {service}, which stays in this view; \
                     register it again, or deregister it"
                );
            }
        }
    }

    fn drop_overdue(&mut self) {
        if mem::take(&mut self.lost) == 0 {
            return;
        }
        let now = Instant::now();
        self.known.retain(|_, known| {
            let Presence::Lost { until: Some(until) } = known.presence else { return true };
            self.lost += 1;
            self.is_changed |= until <= now;
            until > now
        });
    }
}

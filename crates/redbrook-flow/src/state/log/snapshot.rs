//! Snapshots, and the compaction that writes one.
//!
//! A snapshot's entries are sorted by name and cut into *blocks*, numbered from 1. Block 0 is its index: for each
//! other block, an entry whose name is above all names before that block, and not above any in it.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use redbrook_core::store::Blob;
use redbrook_core::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::Limits;
use super::blobs::{self, Blobs, CHECKSUM_BYTES};
use super::entry::{self, Entry};
use super::merge::Merge;

/// A compaction of less than this takes no longer than a change of thread would.
const INLINE_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub number: u64,
    /// Random. It tells its blocks from those that had the same names before a failover.
    pub salt: u64,
    /// Without the index.
    pub blocks: u32,
    /// Removals too.
    pub entries: u64,
    pub bytes: u64,
}

impl Snapshot {
    pub(super) const INDEX: u32 = 0;

    pub(super) fn all_blocks(&self) -> Range<u32> {
        1..self.blocks.saturating_add(1)
    }

    pub(super) fn bytes_per_block(&self) -> u64 {
        (self.bytes / u64::from(self.blocks.max(1))).max(1)
    }

    /// A block's name and salt.
    pub(super) fn locate(&self, block: u32) -> (String, u64) {
        (blobs::block_name(self.number, block), self.salt.wrapping_add(block.into()))
    }
}

/// For all of a worker's compactions: half of the cores.
pub(crate) fn compaction_threads() -> Arc<Semaphore> {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    Arc::new(Semaphore::new(CORES.div_ceil(2)))
}

/// Merges some of the log and some snapshots into a new one, a commit's worth at a time.
pub(super) struct Compaction {
    /// Until it is sorted.
    log: Vec<Bytes>,
    merge: Merge,
    output: Output,
    is_small: bool,
}

/// What one commit adds to a new snapshot.
pub(super) struct Instalment {
    pub blobs: Vec<Blob>,
    /// With these blobs. One that is whole and has no blocks does not exist.
    pub snapshot: Snapshot,
    pub is_last: bool,
}

impl Compaction {
    /// Of `log`, and of `snapshots` from the place `from` on.
    pub(super) fn new(
        number: u64,
        snapshots: &[Snapshot],
        from: usize,
        log: Vec<Bytes>,
        limits: Limits,
    ) -> Self {
        let logged = log.iter().map(|blob| blob.len() as u64);
        let bytes = logged.chain(snapshots[from..].iter().map(|it| it.bytes)).fold(0, u64::saturating_add);
        let output = Output {
            snapshot: Snapshot { number, salt: fastrand::u64(..), ..Snapshot::default() },
            keeps_removals: from > 0,
            limits,
            block: Vec::new(),
            last_name: 0..0,
            index: Vec::new(),
            sealed: Vec::new(),
            sealed_bytes: 0,
        };
        Self { log, merge: Merge::of(&snapshots[from..]), output, is_small: bytes < INLINE_BYTES }
    }

    /// Gives itself back, for the next instalment. It holds one of `threads` only while it computes, so a task that
    /// cannot commit keeps no other task waiting.
    pub(super) async fn next(
        mut self,
        blobs: &dyn Blobs,
        threads: &Arc<Semaphore>,
    ) -> Result<(Self, Instalment)> {
        if !self.log.is_empty() {
            self = self.compute(threads, Self::sort_log).await?;
        }
        let mut is_last = false;
        while !is_last && !self.output.is_full() {
            is_last = !self.merge.fill(blobs).await?;
            if !is_last {
                self = self.compute(threads, Self::merge_some).await?;
            }
        }
        let instalment = self.output.take(is_last);
        Ok((self, instalment))
    }

    fn sort_log(&mut self) -> Result<()> {
        entry::sort(&std::mem::take(&mut self.log)).map(|sorted| self.merge.add_sorted(sorted))
    }

    fn merge_some(&mut self) -> Result<()> {
        self.merge.drain(|entry| {
            self.output.push(entry);
            Ok(!self.output.is_full())
        })
    }

    async fn compute(mut self, threads: &Arc<Semaphore>, work: fn(&mut Self) -> Result<()>) -> Result<Self> {
        if self.is_small {
            return work(&mut self).map(|()| self);
        }
        let thread = threads.clone().acquire_owned().await.map_err(broke_off)?;
        let computing = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            work(&mut self).map(|()| self)
        });
        computing.await.map_err(broke_off)?
    }
}

pub(super) fn broke_off(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("a snapshot of the state broke off: {cause}"))
}

struct Output {
    snapshot: Snapshot,
    /// Whether an older snapshot may have the names that are removed.
    keeps_removals: bool,
    limits: Limits,
    block: Vec<u8>,
    /// Where in `block` it is.
    last_name: Range<usize>,
    index: Vec<u8>,
    sealed: Vec<Blob>,
    sealed_bytes: usize,
}

impl Output {
    #[inline]
    fn push(&mut self, entry: Entry<'_>) {
        let (encoded, value) = (entry.encoded(), entry.value());
        if value.is_none() && !self.keeps_removals {
            return;
        }
        if self.block.is_empty() || self.block.len() + encoded.len() > self.limits.block_bytes {
            self.begin_block(entry.name());
        }
        self.block.extend_from_slice(encoded);
        let name_end = self.block.len() - value.map_or(0, <[u8]>::len);
        self.last_name = name_end - entry.name().len()..name_end;
        self.snapshot.entries += 1;
    }

    fn begin_block(&mut self, first: &[u8]) {
        // As much of the name as tells it from the one before, so that long keys do not make a large index.
        let shared = self.block[self.last_name.clone()].iter().zip(first).take_while(|(a, b)| a == b).count();
        entry::append_name(&first[..first.len().min(shared + 1)], &mut self.index);
        self.end_block();
        self.block.reserve_exact(self.limits.block_bytes + CHECKSUM_BYTES);
    }

    fn end_block(&mut self) {
        let block = std::mem::take(&mut self.block);
        if !block.is_empty() {
            self.snapshot.blocks += 1;
            self.snapshot.bytes += block.len() as u64;
            self.seal(self.snapshot.blocks, block);
        }
    }

    fn seal(&mut self, block: u32, body: Vec<u8>) {
        let (name, salt) = self.snapshot.locate(block);
        self.sealed_bytes += body.len();
        self.sealed.push(Blob { name, bytes: blobs::seal(body, salt) });
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.sealed_bytes >= self.limits.instalment_bytes
    }

    fn take(&mut self, is_last: bool) -> Instalment {
        if is_last && self.snapshot.entries > 0 {
            self.end_block();
            let index = std::mem::take(&mut self.index);
            self.seal(Snapshot::INDEX, index);
        }
        self.sealed_bytes = 0;
        Instalment { blobs: std::mem::take(&mut self.sealed), snapshot: self.snapshot, is_last }
    }
}

impl Instalment {
    /// The snapshot, once it is whole, unless it is empty.
    pub(super) fn result(&self) -> Option<Snapshot> {
        Some(self.snapshot).filter(|snapshot| self.is_last && snapshot.blocks > 0)
    }
}

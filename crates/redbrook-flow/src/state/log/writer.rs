//! The owner's end of a task's state: appends to the log, and keeps it short.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use redbrook_core::Result;
use redbrook_core::store::{Blob, Commit};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::blobs::{self, Blobs};
use super::policy::{self, Garbage, GarbageTimer, Limits, MOST_SNAPSHOTS};
use super::snapshot::{Compaction, Instalment, broke_off};
use super::{StoredState, entry};
use crate::state::Changes;

/// It writes nothing itself, but puts blobs into the task's commits, which must all be made, in order, with
/// [`stored`](Self::stored) in their progress.
///
/// Two compactions can run at once: a *flush* of the log, along with the newest snapshots if they are small, and a
/// *merge* of larger ones, which can take long.
pub(crate) struct StateLog {
    stored: StoredState,
    blobs: Arc<dyn Blobs>,
    threads: Arc<Semaphore>,
    limits: Limits,
    /// The end of the log, which no flush has taken yet.
    tail: Tail,
    flush: Option<Running>,
    merge: Option<Running>,
    /// The commit that completed the last snapshot.
    completed_at: u64,
    /// Whether a flush has ended, and nothing has been decided since.
    has_just_flushed: bool,
    /// Whether all that is stored has gone into one compaction.
    is_compact: bool,
    garbage: GarbageTimer,
}

#[derive(Default)]
struct Tail {
    bodies: Vec<Bytes>,
    bytes: usize,
    entries: u64,
}

/// A compaction under way.
struct Running {
    /// The numbers of the snapshots that it replaces. They end at its own.
    replaces: Range<u64>,
    /// The blobs, bytes and entries that it has taken of the log.
    logged: (u64, usize, u64),
    instalments: mpsc::Receiver<Result<Instalment>>,
    ready: Option<Instalment>,
    _task: AbortOnDropHandle<()>,
}

impl StateLog {
    /// Takes over from the last owner. `log` is what a [`Scan`](super::Scan) has read.
    pub(crate) fn open(
        mut stored: StoredState,
        log: Vec<Bytes>,
        blobs: Arc<dyn Blobs>,
        threads: Arc<Semaphore>,
        limits: Limits,
    ) -> Result<Self> {
        stored.obsolete.append(&mut stored.unfinished);
        stored.writer = fastrand::u64(..);
        let mut tail = Tail::default();
        for body in log {
            let mut entries = 0;
            entry::for_each(&body, |_| entries += 1)?;
            tail.push(body, entries);
        }
        let mut log = Self {
            stored,
            blobs,
            threads,
            limits,
            tail,
            flush: None,
            merge: None,
            completed_at: 0,
            has_just_flushed: false,
            is_compact: false,
            garbage: GarbageTimer::default(),
        };
        log.measure_garbage();
        Ok(log)
    }

    pub(crate) fn stored(&self) -> &StoredState {
        &self.stored
    }

    /// For the tables to write the next commit's changes to.
    pub(crate) fn changes(&self) -> Changes {
        let capacity = self.tail.bodies.last().map_or(0, Bytes::len);
        Changes::after(&self.stored, capacity)
    }

    /// Puts changes into a commit.
    pub(crate) fn append(&mut self, mut changes: Changes, commit: &mut Commit) -> Result<()> {
        changes.move_segments_to(commit);
        changes.update(&mut self.stored);
        let live = self.stored.live_entries();
        // Not at every chance: a reader from outside must have time to fetch what the progress names.
        let is_time = self.tail.is_past(self.limits, 1) || self.garbage.intolerable.is_some();
        if live == 0 || (is_time && changes.entries >= live && names_set_by(&changes.encoded)? == live) {
            self.drop_all(commit);
        }
        if live > 0 && changes.entries > 0 {
            let (number, length) = (self.stored.log.end, changes.encoded.len());
            let bytes = blobs::seal(changes.encoded, number);
            self.tail.push(bytes.slice(..length), changes.entries);
            commit.added.push(Blob { name: blobs::log_name(number), bytes });
            (self.stored.log.end, self.is_compact) = (number + 1, false);
        }
        self.stored.sweep(commit);
        self.measure_garbage();
        Ok(())
    }

    /// For when nothing that is stored is live any more, which takes no merge to find out.
    fn drop_all(&mut self, commit: &mut Commit) {
        (self.flush, self.merge, self.tail) = (None, None, Tail::default());
        self.stored.obsolete.append(&mut self.stored.unfinished);
        self.stored.replace(0..u64::MAX, None);
        self.stored.drop_log_before(self.stored.log.end, commit);
    }

    /// Whether there is something for [`compact`](Self::compact). It starts the compactions that are due.
    pub(crate) fn has_work(&mut self) -> Result<bool> {
        self.start_compactions();
        std::future::poll_fn(|cx| self.poll_work(cx)).now_or_never().transpose().map(|work| work.is_some())
    }

    /// Waits until it [has work](Self::has_work). It loses nothing when cancelled.
    pub(crate) async fn until_work(&mut self) -> Result<()> {
        loop {
            self.start_compactions();
            let deadline = self.garbage.deadline().filter(|_| !self.is_running());
            tokio::select! {
                biased;
                work = std::future::poll_fn(|cx| self.poll_work(cx)) => return work,
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            }
        }
    }

    fn poll_work(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut has_work = !self.stored.obsolete.is_empty();
        for running in self.flush.iter_mut().chain(&mut self.merge) {
            if running.ready.is_none()
                && let Poll::Ready(next) = running.instalments.poll_recv(cx)
            {
                running.ready = Some(next.unwrap_or_else(|| Err(broke_off("its task has ended")))?);
            }
            has_work |= running.ready.is_some();
        }
        if has_work { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// Puts into a commit the blocks that are ready, and the removal of what they replace.
    pub(crate) fn compact(&mut self, commit: &mut Commit) {
        for lane in [&mut self.flush, &mut self.merge] {
            let Some(running) = lane else { continue };
            let Some(mut instalment) = running.ready.take() else { continue };
            commit.added.append(&mut instalment.blobs);
            self.stored.unfinished.insert(running.replaces.end, instalment.snapshot.blocks);
            if instalment.is_last {
                self.stored.replace(running.replaces.clone(), instalment.result());
                self.stored.drop_log_before(self.stored.log.start + running.logged.0, commit);
                self.has_just_flushed |= running.logged.0 > 0;
                (self.completed_at, *lane) = (commit.epoch, None);
            }
        }
        self.stored.sweep(commit);
        self.measure_garbage();
    }

    /// Whether the task must wait for a compaction before it appends more.
    pub(crate) fn is_behind(&self) -> bool {
        (self.flush.is_some() && self.tail.is_past(self.limits, 4))
            || (self.merge.is_some() && self.stored.snapshots.len() >= MOST_SNAPSHOTS)
    }

    /// For a task that is about to end: so much garbage is to be collected at once from now on.
    pub(crate) fn wind_up(&mut self, garbage: Garbage) {
        self.garbage.intolerable = Some(garbage);
    }

    /// Whether it will [have work](Self::has_work) without more being appended, or time passing.
    pub(crate) fn is_busy(&self) -> bool {
        self.is_running() || !self.stored.obsolete.is_empty() || self.garbage.is_due()
    }

    fn is_running(&self) -> bool {
        self.flush.is_some() || self.merge.is_some()
    }

    fn measure_garbage(&mut self) {
        let flushing = self.flush.iter().map(|flush| (flush.logged.2, flush.logged.1 as u64));
        let parts =
            self.stored.snapshots.iter().map(|snapshot| (snapshot.entries, snapshot.bytes)).chain(flushing);
        let (entries, bytes) = parts.fold((self.tail.entries, self.tail.bytes as u64), |sum, part| {
            (sum.0.saturating_add(part.0), sum.1.saturating_add(part.1))
        });
        let garbage = self.limits.garbage(entries, bytes, self.stored.live_entries());
        self.garbage.observe(garbage.filter(|_| !self.is_compact), bytes);
    }

    fn start_compactions(&mut self) {
        if self.flush.is_some() {
            return;
        }
        let is_flushed = std::mem::take(&mut self.has_just_flushed) || self.tail.bodies.is_empty();
        let reach = self.limits.reach_of_flush(&self.stored.snapshots);
        let mut must_flush = self.tail.is_past(self.limits, 2);
        if self.merge.is_none() {
            let tier = policy::tier(&self.stored.snapshots, 0);
            match self.garbage.is_due() {
                true if reach == 0 => return self.flush = Some(self.start(0, true)),
                true if is_flushed => self.merge = Some(self.start(0, false)),
                // The removals that make the garbage may still be in the log.
                true => must_flush = true,
                false if tier < reach => self.merge = Some(self.start(tier, false)),
                false => {}
            }
        }
        if must_flush {
            let snapshots = &self.stored.snapshots;
            let merging = self.merge.as_ref().map_or(0, |merge| merge.replaces.end);
            let free = reach.max(snapshots.partition_point(|snapshot| snapshot.number < merging));
            let from = free + self.limits.tier_of_log(&snapshots[free..], self.tail.bytes);
            self.flush = Some(self.start(from, true));
        }
    }

    /// Starts to compact the snapshots from the place `from` on.
    fn start(&mut self, from: usize, with_log: bool) -> Running {
        let Tail { bodies, bytes, entries } =
            if with_log { std::mem::take(&mut self.tail) } else { Tail::default() };
        if from == 0 {
            self.is_compact = self.tail.bodies.is_empty();
            self.garbage.reset();
        }
        let (replaces, logged) = (self.stored.begin_snapshot(from), (bodies.len() as u64, bytes, entries));
        let mut compaction = Compaction::new(replaces.end, &self.stored.snapshots, from, bodies, self.limits);
        let (blobs, threads, epoch) = (self.blobs.clone(), self.threads.clone(), self.completed_at);
        let (sender, instalments) = mpsc::channel(1);
        let compacting = async move {
            blobs.until_committed(epoch).await;
            while let Ok(room) = sender.reserve().await {
                match compaction.next(&*blobs, &threads).await {
                    Ok((rest, instalment)) if !instalment.is_last => {
                        room.send(Ok(instalment));
                        compaction = rest;
                    }
                    end => return room.send(end.map(|(_, last)| last)),
                }
            }
        };
        let task = AbortOnDropHandle::new(tokio::spawn(compacting.in_current_span()));
        Running { replaces, logged, instalments, ready: None, _task: task }
    }
}

impl Tail {
    fn push(&mut self, body: Bytes, entries: u64) {
        self.bytes += body.len();
        self.entries += entries;
        self.bodies.push(body);
    }

    /// Whether it has so many halves of the size at which it is flushed.
    fn is_past(&self, limits: Limits, halves: usize) -> bool {
        2 * self.bytes >= halves * limits.log_bytes || 2 * self.bodies.len() >= halves * limits.log_blobs
    }
}

/// How many names these entries leave with a value. It goes by their hashes, so it may count too few, but never too many.
fn names_set_by(entries: &[u8]) -> Result<u64> {
    let mut names = foldhash::HashSet::default();
    entry::for_each(entries, |entry| {
        let hash = xxhash_rust::xxh3::xxh3_64(entry.name());
        _ = if entry.value().is_some() { names.insert(hash) } else { names.remove(&hash) };
    })?;
    Ok(names.len() as u64)
}

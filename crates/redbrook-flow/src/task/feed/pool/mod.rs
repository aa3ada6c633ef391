//! The input of a [pooled](redbrook_core::Source::is_pooled) source's task: any number of splits, of which few are open.
//!
//! It is a merge by event time. The splits whose watermarks are lowest are read, and the rest wait unopened. Nothing is
//! known of a split's times before its first records, so each is first opened for just those.
//!
//! Only memory and speed depend on this order. A record is judged by its own split's watermark, and the task's is the
//! lowest of all, opened or not.

mod listing;
mod readers;
mod splits;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use redbrook_core::source::{Extent, Lag};
use redbrook_core::store::{Commit, LetterId};
use redbrook_core::{Result, TaskId, Timestamp};

use self::listing::{Listing, Update};
use self::readers::{Readers, is_last};
use self::splits::{Order, Splits};
use super::alignment::{Alignment, Lead};
use super::replay::Replay;
use super::{Feed, ReadAhead, job_watermark, make_way, pass_on};
use crate::frontier::Frontier;
use crate::operators::contract::{Context, Input, PoolLink, RESULTS_PER_TURN};
use crate::operators::source::{AnySource, Read};
use crate::shared::meters::Awaited;
use crate::shared::progress::{Progress, SplitProgress};
use crate::shared::view::JobView;
use crate::shared::{POOL_READERS, Shared};
use crate::state::Catalog;

/// How many batches are read ahead: of the oldest split, of each other, and of all together.
const OLDEST_AHEAD: usize = 4;
const OTHERS_AHEAD: usize = 2;
const ALL_AHEAD: usize = 16;
/// A split's first time counts once the second has confirmed it.
const FIRST_RECORDS: usize = 2;
/// Many readers may be waiting at their ends, and speak at once.
const RECORDS_AFTER_A_WAIT: usize = 64;
/// The budget that allows one more open split. Its reader may hold a third of this.
const BYTES_PER_READER: usize = 1 << 20;
/// A split that is ready may overtake one that is being read by this part of a [`Lead`].
const OVERTAKING: usize = 16;

pub(super) struct PoolFeed {
    shared: Arc<Shared>,
    task: TaskId,
    splits: Splits,
    readers: Readers,
    updates: ReadAhead<Update>,
    listing: Option<Listing>,
    /// The splits that the listing lacks, once those that it has are dealt with.
    unlisted: Option<Vec<u32>>,
    replay: Option<Replay>,
    /// What the task may take next.
    admitted: Option<Step>,
    /// Whether any step waits for its watermark, so that the order of the splits matters.
    is_merged: bool,
    /// With the other sources.
    alignment: Alignment,
    /// Of its splits over its own slowest, which may be a silent one.
    lead: Lead,
    slowest: Option<(Timestamp, u32)>,
    /// The split of the last batch, its watermark before that, and the batch's size.
    last_batch: Option<(u32, Timestamp, usize)>,
    progress: SplitProgress,
    at_bound: bool,
    /// Since the last commit.
    replayed: Vec<LetterId>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Listing,
    Replay,
    Batch(u32),
    /// Nothing more will be read in this run.
    Bound,
}

impl PoolFeed {
    pub(super) fn open(
        shared: &Arc<Shared>,
        task: TaskId,
        source: Arc<dyn AnySource>,
        catalog: Catalog,
        progress: &Progress,
    ) -> Self {
        let progress = SplitProgress { caught_up: progress.split.ended, ..progress.split.clone() };
        shared.names.lock().pools.insert(task, catalog.clone());
        let (discovers, most) = (source.discovery_interval().is_some(), shared.manifest.splits_per_pool());
        let order = match shared.stage(task) {
            stage if shared.plan.nodes[stage.head()].reads_in_order => Order::AsFound,
            stage if stage.peers.is_empty() => Order::Any,
            _ => Order::ByWatermark,
        };
        let pool = progress.pool.clone().unwrap_or_default();
        Self {
            shared: shared.clone(),
            task,
            splits: Splits::restore(catalog.clone(), pool, shared.extent(), discovers, order, most),
            readers: Readers::new(shared.clone(), source.clone()),
            updates: ReadAhead::start(shared, 1, |updates| {
                let watch = listing::watch(shared.clone(), task, source, catalog, progress.replayed, updates);
                let has_ended = progress.ended;
                async move { if has_ended { Ok(()) } else { watch.await } }
            }),
            listing: None,
            unlisted: None,
            replay: None,
            admitted: None,
            is_merged: order == Order::ByWatermark,
            alignment: Alignment::default(),
            lead: Lead::default(),
            slowest: None,
            last_batch: None,
            progress,
            at_bound: false,
            replayed: Vec::new(),
        }
    }

    /// Asks the oldest splits for their next batches. Says whether it asked for any.
    fn schedule(&mut self) -> bool {
        let (mut ahead, mut has_asked) = (self.readers.batches_ahead(), false);
        let oldest: Vec<_> = self.splits.backlog.iter().take(POOL_READERS).map(|&(_, index)| index).collect();
        for (place, index) in oldest.into_iter().enumerate() {
            let (limit, is_probe) = self.limit(index);
            loop {
                let reader = self.readers.open.get(&index);
                let own = reader.map_or(0, |reader| reader.batches_ahead());
                let most = match reader {
                    Some(reader) if reader.is_at_end => 0,
                    Some(reader) if !reader.is_new && !is_probe => {
                        if place == 0 {
                            OLDEST_AHEAD
                        } else {
                            OTHERS_AHEAD
                        }
                    }
                    _ => 1,
                };
                // The oldest split can always go on, whatever the others hold.
                let has_room = (place == 0 && own == 0)
                    || ((place == 0 || ahead < ALL_AHEAD) && self.readers.has_room());
                if own >= most || !has_room || !(reader.is_some() || self.start(index, place == 0)) {
                    break;
                }
                self.readers.open.entry(index).and_modify(|reader| reader.ask(limit));
                (ahead, has_asked) = (ahead + 1, true);
            }
        }
        has_asked
    }

    /// The size of a split's next batch, and whether that is only to find out where it is in time.
    fn limit(&self, index: u32) -> (usize, bool) {
        let full = self.shared.settings.batch_size;
        if !self.is_merged || self.splits.backlog.len() < 2 {
            return (full, false);
        }
        let records = self.splits.catalog.get(index).map_or(0, |entry| entry.records as usize);
        let has_watermark = self.splits.get(index).is_some_and(|split| split.watermark > Timestamp::MIN);
        match records < FIRST_RECORDS || (!has_watermark && records < full) {
            true => (records.max(FIRST_RECORDS).min(full), true),
            false => (full, false),
        }
    }

    /// Opens a split, in the place of the newest parked one if too many are open. Says whether it did.
    fn start(&mut self, index: u32, is_oldest: bool) -> bool {
        let most_open = (self.shared.settings.memory.bytes() / BYTES_PER_READER).clamp(2, 512);
        let Self { readers, splits, .. } = self;
        while readers.open.values().filter(|reader| !reader.is_at_end).count() >= most_open {
            let parked = readers.open.iter().filter(|(_, reader)| reader.is_parked());
            let rank = |index| splits.get(index).map(|split| (split.rank, index));
            match parked
                .map(|(&other, _)| other)
                .max_by_key(|&other| rank(other))
                .filter(|&it| rank(it) > rank(index))
            {
                Some(newest) => drop(readers.open.remove(&newest)),
                None if is_oldest => break,
                None => return false,
            }
        }
        let (Some(standing), Some(entry)) = (splits.get(index), splits.catalog.get(index)) else {
            return false;
        };
        let mut split = self.shared.split_at(self.task, entry.position);
        (split.name, split.is_added, split.is_watched) =
            (entry.name.to_string(), entry.is_added, standing.is_watched);
        let number = self.shared.split_number(self.task) + index;
        readers.start(index, split, number, entry.records, standing.version_to_read());
        true
    }

    /// Runs under the view's lock, so that a batch is either counted before a pause or waits for its end.
    fn admit(&mut self, view: &mut JobView) -> Option<Step> {
        if view.closing {
            return Some(Step::Bound);
        } else if self.listing.is_some() {
            return Some(Step::Listing);
        }
        let ready = self.readers.open.iter().filter_map(|(&index, reader)| {
            let (batch, _) = reader.ready.front()?;
            let records = batch.records.count + batch.records.unreadable.len() as u64;
            let rank = self.splits.get(index).filter(|_| records == 0 || self.splits.may_go(index))?.rank;
            Some((records > 0, rank, index, records))
        });
        let next = ready.min();
        if let Some((false, _, index, _)) = next {
            return Some(Step::Batch(index));
        } else if next.is_none() && self.replay.is_none() {
            return (self.is_done() && self.shared.extent() == Extent::CatchUp).then_some(Step::Bound);
        } else if self.replay.is_some() {
            return self.alignment.may_take(&self.shared, self.task, view).then_some(Step::Replay);
        } else if !self.alignment.may_read(&self.shared, self.task, view) {
            return None;
        }
        let (_, rank, index, records) = next?;
        if view.paused || !self.may_lead(rank, view) {
            return None;
        }
        view.task(self.task).admitted += records;
        Some(Step::Batch(index))
    }

    fn is_done(&self) -> bool {
        self.splits.is_caught_up() && self.readers.open.is_empty()
    }

    /// Watermark alignment within the pool: whether a split of this rank may be read further.
    fn may_lead(&mut self, rank: Timestamp, view: &mut JobView) -> bool {
        let oldest = self.splits.backlog.first().map_or(rank, |&(rank, _)| rank);
        // Only a followed split that is silent will speak again or go idle in this run.
        let is_silent =
            |&(_, index): &(Timestamp, u32)| self.splits.is_followed() && self.splits.is_resting(index);
        let silent = self.slowest.filter(is_silent).map_or(Timestamp::MAX, |(watermark, _)| watermark);
        let (lead, allowed) = (self.lead.beyond(oldest.min(silent)), Lead::allowed(&self.shared));
        if rank > silent && lead >= allowed {
            view.task(self.task).meters.awaited = Some(Awaited { task: self.task, is_silent: true });
            return false;
        }
        // Batches that were read for splits which others have since got ahead of must not pile up.
        rank <= oldest || lead < allowed / OVERTAKING || self.readers.batches_ahead() > 2 * ALL_AHEAD
    }

    /// Takes in a part of the listing, so that no commit grows with the number of splits.
    fn take_listing(&mut self, task: &mut Context) -> Result<()> {
        let Some(Listing { began, splits, is_empty }) = &mut self.listing else { return Ok(()) };
        let listed_at = task.now - began.elapsed();
        if splits.len() > 0 {
            return splits
                .take(RESULTS_PER_TURN)
                .try_for_each(|it| self.splits.note(it, listed_at, task.now));
        }
        let unlisted = self.unlisted.get_or_insert_with(|| self.splits.unlisted());
        for index in unlisted.drain(unlisted.len().saturating_sub(RESULTS_PER_TURN)..).rev() {
            self.splits.miss(index, *began, *is_empty, task.now);
        }
        if unlisted.is_empty() {
            (self.listing, self.unlisted) = (None, None);
            self.splits.end_listing();
            // A split counts as silent only up to the last listing that found it unchanged.
            task.silent_until = listed_at;
        }
        Ok(())
    }

    fn take_batch(&mut self, index: u32, input: &mut Input, task: &mut Context) -> Result<()> {
        let is_probe = self.limit(index).1;
        let watermark = self.splits.get(index).map_or(Timestamp::MIN, |split| split.watermark);
        let Some(reader) = self.readers.open.get_mut(&index) else { return Ok(()) };
        let Some((batch, _charge)) = reader.ready.pop_front() else { return Ok(()) };
        self.splits.took(index, &batch, reader.version, task.now);
        if is_last(&batch) {
            self.readers.open.remove(&index);
        } else if reader.is_at_end && reader.ready.is_empty() {
            reader.ask(RECORDS_AFTER_A_WAIT.min(self.shared.settings.batch_size));
        }
        // The first records of every split must be read, and wait for their time, whatever they take.
        let Read { records, .. } = batch;
        let bytes = if is_probe { 0 } else { records.bytes };
        self.alignment.has_read(bytes);
        self.last_batch = Some((index, watermark, bytes));
        self.progress.records += records.count;
        task.counts.read += records.count + records.unreadable.len() as u64;
        pass_on(&self.shared, self.task, records, input, task)
    }

    fn hear(&mut self, update: Option<Update>) {
        match update {
            Some(Update::Listing(listing)) => self.listing = Some(listing),
            Some(Update::Replay(replay)) => self.replay = Some(replay),
            None => self.admitted = Some(Step::Bound),
        }
    }

    fn receive(&mut self, index: u32) {
        let batch = self.readers.open.get(&index).and_then(|reader| reader.ready.back());
        if batch.is_some_and(|(batch, _)| batch.records.count > 0 || !batch.records.unreadable.is_empty()) {
            self.splits.heard(index, self.shared.settings.clock.now());
        } else if self.readers.open.get(&index).is_some_and(|reader| !reader.is_at_end) {
            self.splits.wake(index);
        }
    }
}

impl Drop for PoolFeed {
    /// The next owner may number the splits that this one had not committed differently.
    fn drop(&mut self) {
        self.shared.names.lock().pools.retain(|_, catalog| !catalog.is(&self.splits.catalog));
    }
}

#[async_trait]
impl Feed for PoolFeed {
    async fn ready(&mut self) -> Result<()> {
        if self.at_bound || self.progress.ended {
            return std::future::pending().await;
        }
        let (shared, owed) = (self.shared.clone(), self.owes_a_commit());
        while self.admitted.is_none() {
            let changed = shared.view.changed();
            while let Some(index) = self.readers.next().now_or_never() {
                self.receive(index?);
            }
            if !self.updates.is_empty() && self.listing.is_none() && self.replay.is_none() {
                let update = self.updates.next().await?;
                self.hear(update);
            }
            if self.splits.is_listed && self.listing.is_none() && self.schedule() {
                make_way().await;
            }
            self.admitted = self.admit(&mut shared.view.lock());
            if self.admitted.is_some() || self.owes_a_commit() != owed {
                break;
            }
            tokio::select! {
                biased;
                index = self.readers.next() => self.receive(index?),
                update = self.updates.next(), if self.replay.is_none() => self.hear(update?),
                () = changed => {}
            }
        }
        Ok(())
    }

    fn fill(&mut self, inputs: &mut [Input], task: &mut Context) -> Result<bool> {
        let (before, counts, step) = (self.progress.clone(), task.counts, self.admitted.take());
        task.replaying = None;
        match step {
            Some(Step::Listing) => self.take_listing(task)?,
            Some(Step::Batch(index)) => self.take_batch(index, &mut inputs[0], task)?,
            Some(Step::Replay) => {
                if let Some(Replay { records, letters }) = self.replay.take() {
                    self.progress.replayed += records.count;
                    self.replayed.extend(letters);
                    task.replaying = Some(self.task);
                    pass_on(&self.shared, self.task, records, &mut inputs[0], task)?;
                }
            }
            Some(Step::Bound) => {
                self.at_bound = true;
                self.updates.stop_reading();
                self.readers.close_all();
            }
            None => {}
        }
        let link = task.pool.get_or_insert_with(|| {
            Box::new(PoolLink { first_number: self.shared.split_number(self.task), ..PoolLink::default() })
        });
        // Only a round with input is sure to give every step a turn.
        if step.is_some() {
            let Self { splits, progress, .. } = self;
            (link.news, link.epoch, link.is_listed) =
                (std::mem::take(&mut splits.news), task.since, splits.is_listed);
            (progress.caught_up, progress.ended) = (splits.is_caught_up(), splits.has_ended());
            progress.pool = Some(splits.progress.clone());
            progress.share =
                (!splits.is_followed()).then_some((splits.size.saturating_sub(splits.unread), splits.size));
        }
        inputs[0].frontier = match self.progress.ended {
            true => Frontier::END,
            false => Frontier { idle: self.progress.caught_up, ..Frontier::START },
        };
        task.job_watermark = job_watermark(&self.shared, self.task);
        self.shared.view.change_if(|view| {
            let own = view.task(self.task);
            own.meters.lag = Lag::of_bytes((self.splits.size > 0).then_some(self.splits.unread));
            std::mem::replace(&mut own.caught_up, self.progress.caught_up) != self.progress.caught_up
        });
        let has_moved = std::mem::take(&mut self.splits.has_moved) || step == Some(Step::Bound);
        Ok(has_moved || (&self.progress, task.counts) != (&before, counts))
    }

    fn after_round(&mut self, task: &mut Context) {
        let Some(link) = &mut task.pool else { return };
        link.news.clear();
        self.slowest = link.slowest;
        let (moved, last_batch) = (link.watermarks.drain(..), self.last_batch.take());
        // A split that was dear to open, such as one far into an archive, keeps its turn until that has paid off.
        let is_owed =
            |index| self.readers.open.get(&index).is_some_and(|it| !it.is_new && !it.owed.is_zero());
        if !self.is_merged {
            if let Some((index, ..)) = last_batch.filter(|&(index, ..)| !is_owed(index)) {
                self.splits.count_batch(index);
            }
            return;
        }
        let last = last_batch.map(|(index, before, bytes)| {
            let after = moved.as_slice().iter().rfind(|(split, _)| *split == index).map_or(before, |it| it.1);
            self.lead.add(after, bytes);
            (index, after)
        });
        for (index, watermark) in moved.chain(last) {
            self.splits.set_watermark(index, watermark, is_owed(index));
        }
    }

    fn expects_more(&self) -> bool {
        !self.progress.caught_up && !self.at_bound
    }

    fn owes_a_commit(&self) -> bool {
        self.alignment.owes_a_commit
    }

    fn is_dry(&self) -> bool {
        self.progress.caught_up && !self.at_bound
    }

    fn is_at_bound(&self) -> bool {
        self.at_bound
    }

    fn save(&mut self, progress: &mut Progress, commit: &mut Commit) {
        self.alignment.has_committed();
        commit.from_source = progress.split.records != self.progress.records;
        commit.replayed = std::mem::take(&mut self.replayed);
        let slowest = self.slowest.and_then(|(_, index)| self.splits.catalog.get(index));
        self.progress.slowest = slowest.map(|entry| entry.name);
        progress.split.clone_from(&self.progress);
    }
}

//! Reads a split's dead letters again, when [asked to](crate::shared::replay).

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use redbrook_core::store::LetterId;
use redbrook_core::{DeadLetter, Result, TaskId, Timestamp};
use tokio::sync::mpsc;

use crate::event::Stamp;
use crate::operators::source::{AnySource, Stamped};
use crate::shared::Shared;
use crate::shared::replay::{self, Request};
use crate::shared::view::{JobView, TaskView};

/// Records made of dead letters, all of one split.
pub(super) struct Replay {
    pub records: Stamped,
    pub letters: Vec<LetterId>,
}

pub(super) struct Replayer<'a, T> {
    shared: &'a Shared,
    task: TaskId,
    source: &'a dyn AnySource,
    arrivals: &'a mpsc::Sender<T>,
    /// How many records the task has had replayed.
    count: u64,
    /// The view may show a request for a while after it is done.
    done: BTreeSet<u64>,
}

impl<'a, T: From<Replay>> Replayer<'a, T> {
    pub(super) fn new(
        shared: &'a Shared,
        task: TaskId,
        source: &'a dyn AnySource,
        arrivals: &'a mpsc::Sender<T>,
        count: u64,
    ) -> Self {
        Self { shared, task, source, arrivals, count, done: BTreeSet::new() }
    }

    pub(super) async fn forever(mut self) -> Result<Infallible> {
        loop {
            self.shared.view.until(|view| self.next(view).is_some()).await;
            self.those_waiting().await?;
        }
    }

    pub(super) async fn those_waiting(&mut self) -> Result<()> {
        let Shared { store, job, view, settings, .. } = self.shared;
        loop {
            let Some(request) = self.next(&view.lock()).cloned() else { return Ok(()) };
            let TaskView { replayed: before, rejected_again: rejected_before, .. } =
                view.lock().tasks[&self.task];
            let mut sent = 0;
            let outcome = self.carry_out(&request, &mut sent).await;
            // Until their commit the letters are still there, and the next request could take them a second time.
            view.until(|view| view.tasks[&self.task].replayed >= before + sent).await;
            let rejected_again = (view.lock().tasks[&self.task].rejected_again - rejected_before).min(sent);
            let outcome = outcome.map(|()| sent).map_err(|error| settings.mask.hide(error));
            let answer = |requests: &mut Vec<Request>| {
                if let Some(own) = requests.iter_mut().find(|other| other.id == request.id) {
                    (own.outcome, own.rejected_again) = (Some(outcome.clone()), rejected_again);
                }
            };
            self.shared.persist(|| replay::edit(&**store, &job.name, answer)).await?;
            self.done.retain(|id| view.lock().replays.iter().any(|request| request.id == *id));
            self.done.insert(request.id);
        }
    }

    fn next<'b>(&self, view: &'b JobView) -> Option<&'b Request> {
        view.replays.iter().find(|request| request.task == self.task && !self.done.contains(&request.id))
    }

    async fn carry_out(&mut self, request: &Request, sent: &mut u64) -> Result<()> {
        let (shared, task) = (self.shared, self.task);
        // What is rejected again gets a new id at the end, beyond this many.
        let (mut left, mut from) = (shared.head(task).await?.0.dead_letters as usize, LetterId::default());
        while left > 0 {
            if let Some(wanted) = &request.letters {
                let Some(&next) = wanted.get(wanted.partition_point(|id| *id < from)) else { break };
                from = next;
            }
            let mut page = shared.persist(|| shared.store.dead_letters(&shared.job, task, from)).await?;
            page.truncate(left);
            let Some((last, _)) = page.last() else { break };
            (left, from) = (left - page.len(), last.next());
            page.retain(|(id, _)| {
                request.letters.as_ref().is_none_or(|wanted| wanted.binary_search(id).is_ok())
            });
            let letters = page.iter().map(|(id, letter)| Ok((*id, replay::parse(task, letter)?)));
            let mut letters = letters.collect::<Result<Vec<_>>>()?;
            letters.retain(|(_, letter)| letter.replayable);
            let numbers = self.split_numbers(&letters);
            for letters in
                letters.chunk_by(|(_, a), (_, b)| self.split_of(a) == self.split_of(b)).collect::<Vec<_>>()
            {
                let (ids, letters): (Vec<_>, Vec<_>) = letters.iter().cloned().unzip();
                let split = self.split_of(&letters[0]);
                // A broker's time is not kept. The split's watermark is a time that is not late, and moves nothing.
                let watermark = shared.view.lock().tasks[&task].frontier.map(|frontier| frontier.watermark);
                let time = watermark.filter(|&time| time > Timestamp::MIN).unwrap_or(letters[0].at);
                let number = numbers.get(split).copied().unwrap_or(Stamp::NO_SPLIT);
                let stamp = Stamp::new(time, number, Stamp::FIRST_REPLAYED + self.count);
                let records = self.source.reread(split, &letters, stamp).await?;
                let (count, letters) = (records.count, ids.len() as u64);
                if self.arrivals.send(Replay { records, letters: ids }.into()).await.is_err() {
                    return Ok(());
                }
                (self.count, *sent) = (self.count + count, *sent + letters);
            }
        }
        Ok(())
    }

    fn split_of<'b>(&self, letter: &'b DeadLetter) -> &'b str
    where
        'a: 'b,
    {
        match self.shared.manifest.is_pooled(self.task) {
            true => letter.place.rsplit_once(':').map_or(&letter.place, |(split, _)| split),
            false => self.shared.split(self.task).unwrap_or_default(),
        }
    }

    /// The numbers of these letters' splits, by name, as far as the task still has them.
    fn split_numbers(&self, letters: &[(LetterId, DeadLetter)]) -> BTreeMap<String, u32> {
        let names = BTreeSet::from_iter(letters.iter().map(|(_, letter)| self.split_of(letter)));
        let first = self.shared.split_number(self.task);
        match self.shared.names.lock().pools.get(&self.task) {
            Some(pool) => BTreeMap::from_iter(pool.pick(|index, entry| {
                names.contains(&*entry.name).then(|| (entry.name.to_string(), first + index))
            })),
            None => names.into_iter().map(|name| (name.to_owned(), first)).collect(),
        }
    }
}

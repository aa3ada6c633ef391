//! A list has no positions, so its items move atomically to a stream in its slot, and stay there until they are committed.

use bytes::Bytes;
use redbrook_client::Command;
use redbrook_core::source::{Batch, Extent, Flow, KnownOrigins, Lag, Reader, Source, Split};
use redbrook_core::{
    Cause, DEFAULT_MAX_RECORD_SIZE, DeadLetter, Decoder, Error, JobId, Origin, Result, TooLarge,
};

use super::{List, Options};
use crate::script::{Script, script};

static TAKE: Script = script!("allow-oom", "take.lua");

/// After this the reader looks at the staging stream again, where a replaced worker may have put items.
const WAIT_SECONDS: u32 = 1;

impl<T: Send + 'static, C: Decoder<T>> Source for List<T, C> {
    type Item = T;
    /// The number of items that jobs of this name have taken.
    type Position = u64;
    type Reader = ListReader<T, C>;

    fn name(&self) -> String {
        self.options.name()
    }

    async fn open(&self, split: Split<u64>) -> Result<ListReader<T, C>> {
        let options = &self.options;
        options.refuse_if(
            options.max_len.is_some(),
            "max_len is for writing, and this list is read; leave it out",
        )?;
        let Taken { first, goal, .. } = options.take(&split.job, split.position, (1, 1), "").await?;
        let end = (split.extent != Extent::All).then_some(goal);
        Ok(ListReader {
            list: self.clone(),
            job: split.job,
            batch_bytes: split.batch_bytes,
            taken: first - 1,
            end,
            is_caught_up: false,
        })
    }

    async fn check(&self, split: Split<u64>) -> Result<()> {
        Source::open(self, split).await.map(drop)
    }

    async fn lag(&self, _: Split<u64>) -> Result<Lag> {
        self.options.server.call(Command::new("LLEN").key(&self.options.list.key)).await.map(Lag::of_records)
    }

    fn can_reread(&self) -> bool {
        true
    }

    async fn reread(&self, _: &str, letters: &[DeadLetter]) -> Result<Vec<Result<T, Cause>>> {
        Ok(letters.iter().map(|letter| self.codec.decode(&letter.origin().raw)).collect())
    }

    fn record_size_limit(&self) -> usize {
        self.options.record_size_limit()
    }

    fn is_consumed(&self) -> bool {
        true
    }

    async fn confirm(&self, split: Split<u64>) -> Result<()> {
        let Options { server, list, .. } = &self.options;
        let oldest_kept = format!("0-{}", split.position.unwrap_or(0) + 1);
        let trim =
            Command::new("XTRIM").key(server.keys().staging(&split.job, list)).arg(("MINID", oldest_kept));
        server.call::<u64>(trim).await.map(drop)
    }
}

struct Taken {
    first: u64,
    goal: u64,
    /// Each with its whole size. Of one that is too large, only the start has come.
    items: Vec<(usize, Bytes)>,
}

impl Options {
    fn record_size_limit(&self) -> usize {
        self.max_record_size.unwrap_or(DEFAULT_MAX_RECORD_SIZE)
    }

    /// The call of `take.lua`, for at most so many items and about so many bytes.
    async fn take(
        &self,
        job: &JobId,
        after: Option<u64>,
        (limit, bytes): (usize, usize),
        pop: &str,
    ) -> Result<Taken> {
        let Self { server, list, .. } = self;
        let staging = server.keys().staging(job, list);
        let sizes = (bytes, self.record_size_limit(), TooLarge::EXCERPT_SIZE);
        let call =
            TAKE.command().key(&list.key).key(&staging).arg((after.unwrap_or(0), limit, pop)).arg(sizes);
        let (first, goal, sizes, items): (u64, u64, Vec<usize>, Vec<Bytes>) = server.write(job, call).await?;
        let items = sizes.into_iter().zip(items).collect();
        match after.filter(|after| first != after + 1) {
            None => Ok(Taken { first, goal, items }),
            Some(after) => Err(Error::damaged(format!(
                "{} cannot be read from item {} on, since {staging} goes on with item {first}: those between were \
                 committed by a later run, or the server has lost them; start the job again with --reset",
                self.name(),
                after + 1
            ))),
        }
    }

    /// Moving the head to the head changes nothing, and waits until there is one.
    async fn wait_for_an_item(&self) -> Result<()> {
        let key = &self.list.key;
        let peek = Command::new("BLMOVE").key(key).key(key).arg(("LEFT", "LEFT", WAIT_SECONDS));
        self.server.call_apart(peek).await.map(drop)
    }
}

/// The [`Reader`] of a [`List`].
#[derive(Debug)]
pub struct ListReader<T, C> {
    list: List<T, C>,
    job: JobId,
    batch_bytes: usize,
    taken: u64,
    end: Option<u64>,
    is_caught_up: bool,
}

impl<T: Send + 'static, C: Decoder<T>> Reader<T, u64> for ListReader<T, C> {
    async fn read(&mut self, limit: usize) -> Result<Batch<T, u64>> {
        let options = &self.list.options;
        let pop = if options.is_newest_first { "RPOP" } else { "LPOP" };
        let limit = self.end.map_or(limit, |end| limit.min(end.saturating_sub(self.taken) as usize));
        if limit == 0 {
            return Ok(Batch::new(Vec::new(), self.taken, Flow::Ended));
        }
        let Taken { first, goal, items } = loop {
            if self.is_caught_up {
                options.wait_for_an_item().await?;
            }
            let taken = options.take(&self.job, Some(self.taken), (limit, self.batch_bytes), pop).await?;
            if !(self.is_caught_up && taken.items.is_empty()) {
                break taken;
            }
        };
        self.taken += items.len() as u64;
        let flow = match self.end {
            Some(end) if self.taken >= end.min(goal) => Flow::Ended,
            None if self.taken >= goal => Flow::CaughtUp,
            _ => Flow::Behind,
        };
        self.is_caught_up = flow == Flow::CaughtUp;
        let mut batch = Batch::new(Vec::new(), self.taken, flow);
        let mut origins = KnownOrigins::default();
        for (number, (size, item)) in (first..).zip(items) {
            let fits = TooLarge::check(size, options.record_size_limit());
            let decoded = fits.and_then(|()| self.list.codec.decode(&item));
            let origin = Origin { place: format!("{}, item {number}", options.name()), raw: item.into() };
            origins.add(&mut batch, origin, decoded);
        }
        batch.origins = Some(Box::new(origins));
        Ok(batch)
    }
}

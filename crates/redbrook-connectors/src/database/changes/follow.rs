//! Passes on the log's changes to the rows that have been copied.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use redbrook_core::Result;
use redbrook_core::source::Flow;
use tokio::time::{Instant, timeout_at};

use super::contract::{Entry, Link, Log, Step, Unreadable};
use super::mark::Mark;
use super::output::Output;
use crate::database::session::{Session, Table};
use crate::database::{Change, Op};

/// How long a change waits for others to share its batch.
const LINGER: Duration = Duration::from_millis(1);
/// How often the position moves on while only other tables are written.
const TICK: Duration = Duration::from_secs(1);

pub(super) struct Follower<'a> {
    log: Box<dyn Log>,
    out: &'a mut Output,
    /// The key of each table that is followed, by its id.
    keys: HashMap<Arc<str>, Arc<[String]>>,
    sieve: Option<Sieve<'a>>,
    /// When the batch is to be given, even if it is not full.
    due: Instant,
}

/// Holds back the changes to rows that have not been copied yet. The snapshot will have those.
pub(super) struct Sieve<'a> {
    snapshot: &'a mut (dyn Session + 'static),
    table: &'a Table,
    last_copied: Vec<String>,
    /// The changes of the batch that are to that table, and their keys.
    doubtful: (Vec<usize>, Vec<Vec<String>>),
}

impl<'a> Sieve<'a> {
    pub(super) fn new(
        snapshot: &'a mut (dyn Session + 'static),
        table: &'a Table,
        last_copied: Vec<String>,
    ) -> Self {
        Self { snapshot, table, last_copied, doubtful: Default::default() }
    }

    async fn sift(&mut self, changes: &mut Vec<Change>) -> Result<()> {
        let (indexes, keys) = std::mem::take(&mut self.doubtful);
        let mut keeps = vec![true; changes.len()];
        let are_copied = self.snapshot.are_up_to(self.table, &keys, &self.last_copied).await?;
        indexes.into_iter().zip(are_copied).for_each(|(index, is_copied)| keeps[index] = is_copied);
        let mut keeps = keeps.into_iter();
        changes.retain(|_| keeps.next().unwrap_or(true));
        Ok(())
    }
}

impl<'a> Follower<'a> {
    pub(super) async fn open(
        link: &mut dyn Link,
        from: &Mark,
        tables: &[Table],
        sieve: Option<Sieve<'a>>,
        out: &'a mut Output,
    ) -> Result<Self> {
        let whole = out.position.tables.values().filter(|known| known.is_whole).map(|known| &known.id);
        let ids: Vec<_> = whole.chain(sieve.as_ref().map(|sieve| &sieve.table.listed.id)).cloned().collect();
        let key_of = |id: &Arc<str>| {
            tables.iter().find(|table| table.listed.id == *id).map(|table| table.key[..].into())
        };
        let keys = ids.iter().map(|id| (id.clone(), key_of(id).unwrap_or_default())).collect();
        Ok(Self { log: link.log(from, &ids).await?, out, keys, sieve, due: Instant::now() + TICK })
    }

    /// Reads the transactions before `goal`, and no part of any other.
    pub(super) async fn read_to(&mut self, goal: &Mark) -> Result<()> {
        while !self.out.position.mark.as_ref().is_some_and(|mark| mark.covers(goal)) {
            self.advance(Flow::Behind).await?;
        }
        self.give(Flow::Behind).await
    }

    /// Reads changes as they are made, until about `deadline`.
    pub(super) async fn read_until(&mut self, deadline: Instant) -> Result<()> {
        self.due = Instant::now();
        while self.advance(Flow::CaughtUp).await? || Instant::now() < deadline {}
        Ok(())
    }

    /// Takes an entry, and says so, or else gives the batch if it is due.
    async fn advance(&mut self, when_dry: Flow) -> Result<bool> {
        match self.log.next()? {
            Some(Entry::Boundary(mark)) => {
                if !self.out.position.mark.as_ref().is_some_and(|own| own.covers(&mark)) {
                    self.out.position.move_to(mark);
                }
            }
            Some(Entry::Change { step, table, change }) => {
                let Some(key) = self.keys.get(&table) else { return Ok(true) };
                let (first, second) = halves(change, key);
                self.take(step, &table, first).await?;
                if let Some(second) = second {
                    self.take(Step { is_second_half: true, ..step }, &table, Ok(second)).await?;
                }
            }
            None => {
                let received = timeout_at(self.due, self.log.receive()).await;
                match received {
                    Err(_) if self.out.position.within == Step::default() => self.give(when_dry).await?,
                    Err(_) => self.give(Flow::Behind).await?,
                    Ok(Ok(())) if self.due.elapsed() < TICK / 10 => return Ok(true),
                    Ok(received) => received.and(self.give(Flow::Behind).await)?,
                }
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn take(&mut self, step: Step, table: &str, change: Result<Change, Unreadable>) -> Result<()> {
        if step <= self.out.position.within {
            return Ok(());
        }
        self.out.position.within = step;
        if let Some(sieve) = self.sieve.as_mut().filter(|sieve| *sieve.table.listed.id == *table)
            && let Some(key) =
                change.as_ref().ok().and_then(|change| change.row()?.key_texts(&sieve.table.key))
        {
            sieve.doubtful.0.push(self.out.changes.len());
            sieve.doubtful.1.push(key);
        }
        if self.out.len() == 0 {
            self.due = Instant::now() + LINGER;
        }
        self.out.push(change);
        if self.out.is_full() {
            self.give(Flow::Behind).await?;
            self.due = Instant::now() + LINGER;
        }
        Ok(())
    }

    async fn give(&mut self, flow: Flow) -> Result<()> {
        if let Some(sieve) = &mut self.sieve {
            sieve.sift(&mut self.out.changes).await?;
        }
        self.out.give(flow).await;
        self.due = Instant::now() + TICK;
        Ok(())
    }
}

/// An update that gives a row a new key becomes a delete and a create, so that each change is to one key.
fn halves(
    change: Result<Change, Unreadable>,
    key: &[String],
) -> (Result<Change, Unreadable>, Option<Change>) {
    let has_moved = |change: &Change| match (&change.before, &change.after) {
        (Some(before), Some(after)) => {
            key.iter().any(|name| before.get(name).is_some_and(|old| Some(old) != after.get(name)))
        }
        _ => false,
    };
    match change {
        Ok(change) if has_moved(&change) => {
            let create = Change { op: Op::Create, before: None, ..change.clone() };
            (Ok(Change { op: Op::Delete, after: None, ..change }), Some(create))
        }
        other => (other, None),
    }
}

//! One transaction on a folder's file, for any number of callers.

use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use redb::{Database, Durability, ReadableTable, Table, TableDefinition};
use redbrook_core::store::Field;
use redbrook_core::{Error, ErrorKind, Result};
use tokio::sync::oneshot;

use super::folder_file::{FolderFile, explain};
use super::storage::{Durable, Maps};

/// All maps are in one table, each key behind the name of its map.
const MAPS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("maps");

type Work = Box<dyn FnOnce(&mut dyn Maps) -> Result<()> + Send>;

pub(super) struct Request {
    pub durable: Durable,
    pub work: Work,
    pub reply: oneshot::Sender<Result<()>>,
}

/// Nobody hears back before the transaction has ended, so no caller acts on what another has yet to sync.
pub(super) fn run(file: Arc<Mutex<FolderFile>>, durable: Durable, requests: Vec<Request>) {
    let (works, replies): (Vec<_>, Vec<_>) =
        requests.into_iter().map(|request| (request.work, request.reply)).unzip();
    let mut outcomes = Vec::new();
    let ended = file.lock().with_database(|database| transact(database, durable, works, &mut outcomes));
    // A caller may drop the store and open it again at once.
    drop(file);
    if let Err(error) = ended {
        let culprit = outcomes.len().checked_sub(1).filter(|&last| outcomes[last].as_ref() == Err(&error));
        let undone = Error::unavailable(format!("another call in its transaction failed: {error}"));
        let share = |place| if culprit.is_none_or(|culprit| culprit == place) { &error } else { &undone };
        outcomes = (0..replies.len()).map(|place| Err(share(place).clone())).collect();
    }
    replies.into_iter().zip(outcomes).for_each(|(reply, outcome)| drop(reply.send(outcome)));
}

/// Work that is refused before its first write fails alone. Any other failure undoes them all.
fn transact(
    database: &Database,
    durable: Durable,
    works: Vec<Work>,
    outcomes: &mut Vec<Result<()>>,
) -> Result<()> {
    let mut transaction = database.begin_write().map_err(explain)?;
    let durability = if durable == Durable::Now { Durability::Immediate } else { Durability::None };
    transaction.set_durability(durability).map_err(explain)?;
    let mut maps = Transaction { table: transaction.open_table(MAPS).map_err(explain)?, writes: 0 };
    for work in works {
        let writes = maps.writes;
        let outcome = work(&mut maps);
        outcomes.push(outcome.clone());
        if let Err(error) = outcome
            && (maps.writes > writes || matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Failed))
        {
            return Err(error);
        }
    }
    let writes = maps.writes;
    drop(maps);
    // A repeat has nothing to sync: the first try did, or it failed and the file was synced on reopening.
    if writes > 0 { transaction.commit().map_err(explain) } else { transaction.abort().map_err(explain) }
}

struct Transaction<'a> {
    table: Table<'a, &'static [u8], &'static [u8]>,
    writes: usize,
}

impl Maps for Transaction<'_> {
    fn get(&self, map: &[u8], key: &[u8]) -> Result<Option<Bytes>> {
        let value = self.table.get(&*[map, key].concat()).map_err(explain)?;
        Ok(value.map(|value| Bytes::copy_from_slice(value.value())))
    }

    fn scan(&self, map: &[u8], after: Option<&[u8]>, visit: &mut dyn FnMut(Field) -> bool) -> Result<()> {
        let after = after.map(|key| [map, key].concat());
        let start = after.as_deref().map_or(Bound::Included(map), Bound::Excluded);
        for entry in self.table.range((start, Bound::Unbounded)).map_err(explain)? {
            let (key, value) = entry.map_err(explain)?;
            let Some(key) = key.value().strip_prefix(map) else { break };
            if !visit((Bytes::copy_from_slice(key), Bytes::copy_from_slice(value.value()))) {
                break;
            }
        }
        Ok(())
    }

    fn put(&mut self, map: &[u8], key: &[u8], value: &Bytes) -> Result<()> {
        self.writes += 1;
        self.table.insert(&*[map, key].concat(), &**value).map(drop).map_err(explain)
    }

    fn remove(&mut self, map: &[u8], key: &[u8]) -> Result<()> {
        self.writes += 1;
        self.table.remove(&*[map, key].concat()).map(drop).map_err(explain)
    }

    fn clear(&mut self, prefix: &[u8]) -> Result<()> {
        self.writes += 1;
        let end = [prefix, &[u8::MAX]].concat();
        self.table.retain_in(prefix..&*end, |_, _| false).map_err(explain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn together(file: &Arc<Mutex<FolderFile>>, works: Vec<Work>) -> Vec<Option<ErrorKind>> {
        let request = |work| {
            let (reply, answer) = oneshot::channel();
            (Request { durable: Durable::Now, work, reply }, answer)
        };
        let (requests, answers): (_, Vec<_>) = works.into_iter().map(request).unzip();
        run(Arc::clone(file), Durable::Now, requests);
        answers.into_iter().map(|mut answer| answer.try_recv().unwrap().err().map(|it| it.kind())).collect()
    }

    fn put(key: &'static [u8]) -> Work {
        Box::new(move |maps| maps.put(b"map", key, &Bytes::new()))
    }

    fn need(key: &'static [u8]) -> Work {
        Box::new(move |maps| maps.get(b"map", key)?.map(drop).ok_or_else(|| Error::invalid("it is missing")))
    }

    #[test]
    fn a_call_that_fails_after_a_write_undoes_the_others_and_they_may_try_again() {
        use ErrorKind::{Invalid, Unavailable};

        let folder = tempfile::tempdir().unwrap();
        let file = Arc::new(Mutex::new(FolderFile::open(folder.path().into()).unwrap()));
        let halfway: Work = Box::new(|maps| put(b"b")(maps).and_then(|()| need(b"z")(maps)));
        assert_eq!(
            together(&file, vec![put(b"a"), halfway, put(b"c")]),
            [Some(Unavailable), Some(Invalid), Some(Unavailable)]
        );
        assert_eq!(
            together(&file, vec![need(b"a"), put(b"c"), need(b"b")]),
            [Some(Invalid), None, Some(Invalid)]
        );
        assert_eq!(together(&file, vec![need(b"c")]), [None]);
    }
}

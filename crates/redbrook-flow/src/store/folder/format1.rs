//! `store.redb`, which was the whole of a folder in format 1.
//!
//! It is copied into the journal when the folder is first opened, with each step's fields as blobs, from which the
//! migration of each job reads them. Then it is replaced by a *notice*: a database with nothing but the new format's
//! number, so that a release that reads only format 1 refuses the folder by name.

use std::collections::BTreeMap;
use std::{fs, io};

use async_trait::async_trait;
use bytes::Bytes;
use redb::{Builder, Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition};
use redbrook_core::store::{Field, Format1, Page};
use redbrook_core::{Error, JobId, Marker, Result, TaskId};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::FolderStore;
use super::disk::{Disk, Stored};
use super::files::{self, Files, HEAD};
use crate::store::catalog::{Key, Task, Waiting};
use crate::store::letters::Group;
use crate::store::medium::{Medium, Purpose};

const FILE: &str = "store.redb";
const ABOUT: TableDefinition<&str, u32> = TableDefinition::new("redbrook");
/// Manifests under `m` and a name. All else under `t`, the job's name, a zero, its generation, the task, and a part.
const MAPS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("maps");
const CACHE_BYTES: usize = 16 << 20;
const BLOB_BYTES: usize = 1 << 20;

const PART_HEAD: u8 = 0;
const PART_STATE: u8 = 1;
const PART_OUTBOX: u8 = 2;
const PART_DEAD_LETTERS: u8 = 3;
const PART_ENVELOPES: u8 = 4;
const PART_PAYLOADS: u8 = 5;
const PART_PRODUCERS: u8 = 6;
const PART_LOG: u8 = 7;

pub(super) enum Found {
    Nothing,
    Store(Database),
    Notice,
}

pub(super) fn inspect(files: &Files) -> Result<Found> {
    if !files.has(FILE)? {
        return Ok(Found::Nothing);
    }
    let format = |database: &dyn ReadableDatabase| -> Result<_, redb::Error> {
        Ok(database.begin_read()?.open_table(ABOUT)?.get("format")?.map(|format| format.value()))
    };
    // Reading the notice needs no room on the disk. A store that was not closed must be repaired first.
    let is_notice = |database: &dyn ReadableDatabase| matches!(format(database), Ok(Some(2..)));
    if Builder::new().open_read_only(files.path(FILE)).is_ok_and(|database| is_notice(&database)) {
        return Ok(Found::Notice);
    }
    let database =
        Builder::new().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).open(files.path(FILE));
    let database = database.map_err(explain)?;
    match format(&database).map_err(explain)? {
        Some(1) => Ok(Found::Store(database)),
        Some(2..) => Ok(Found::Notice),
        _ => Err(damaged("it is not a Redbrook store")),
    }
}

/// Puts the notice in place, atomically. With that, the journal is the store.
pub(super) fn shut_out(files: &Files) -> Result<()> {
    let replace = || -> Result<(), redb::Error> {
        let draft = files.path(FILE).with_extension("new");
        fs::File::create(&draft)?;
        let database = Builder::new().create(&draft)?;
        let transaction = database.begin_write()?;
        transaction.open_table(ABOUT)?.insert("format", 2)?;
        transaction.commit()?;
        database.close()?;
        fs::rename(draft, files.path(FILE))?;
        Ok(files.sync()?)
    };
    replace().map_err(explain)
}

impl Found {
    /// For a folder that has a journal.
    pub(super) fn confirm(self, files: &Files) -> Result<()> {
        match self {
            Self::Notice => Ok(()),
            Self::Nothing => shut_out(files),
            Self::Store(_) => Err(Error::damaged(format!(
                "it holds two stores, one of an older release in {FILE} and one in {HEAD} and the segments; \
                 move one of them to another folder"
            ))),
        }
    }

    /// Fills the catalog, and writes its payloads.
    pub(super) fn import(self, disk: &mut Disk) -> Result<()> {
        let Self::Store(database) = self else { return Ok(()) };
        let maps = match database.begin_read().map_err(explain)?.open_table(MAPS) {
            Err(redb::TableError::TableDoesNotExist(_)) => return Ok(()),
            table => Maps(table.map_err(explain)?),
        };
        for entry in maps.under(b"m")? {
            let (name, manifest) = entry?;
            disk.catalog.manifests.insert(String::from_utf8_lossy(&name).into_owned(), manifest);
        }
        let mut from = b"t".to_vec();
        while let Some(entry) = maps.0.range(&from[..]..).map_err(explain)?.next() {
            let (key, prefix) =
                task_of(entry.map_err(explain)?.0.value()).ok_or_else(|| damaged("a key is unreadable"))?;
            let task = maps.task(&prefix, disk)?;
            disk.catalog.tasks.insert(key, task);
            from = [&prefix[..], &[u8::MAX]].concat();
        }
        Ok(())
    }
}

/// The task of a key, and what all its keys begin with.
fn task_of(key: &[u8]) -> Option<(Key, Vec<u8>)> {
    let (name, rest) = key.strip_prefix(b"t")?.split_at(key.iter().position(|&byte| byte == 0)? - 1);
    let (generation, rest) = rest[1..].split_first_chunk()?;
    let (stage, rest) = rest.split_first_chunk()?;
    let (index, rest) = rest.split_first_chunk()?;
    let job = JobId { name: str::from_utf8(name).ok()?.into(), generation: u64::from_be_bytes(*generation) };
    let task = TaskId { stage: u32::from_be_bytes(*stage), index: u32::from_be_bytes(*index) };
    Some((Key::new(&job, task), key[..key.len() - rest.len()].to_vec()))
}

struct Maps(ReadOnlyTable<&'static [u8], &'static [u8]>);

#[derive(Deserialize)]
struct Counts {
    epoch: u64,
}

#[derive(Deserialize)]
struct Envelope {
    producer: TaskId,
    previous: Marker,
    marker: Marker,
}

#[derive(Deserialize)]
struct Producer {
    marker: Marker,
}

impl Maps {
    /// The entries whose keys begin with `prefix`, without it.
    fn under(&self, prefix: &[u8]) -> Result<impl Iterator<Item = Result<Field>> + use<'_>> {
        let (entries, prefix) = (self.0.range(prefix..).map_err(explain)?, prefix.to_vec());
        Ok(entries.map_while(move |entry| match entry {
            Ok((key, value)) => {
                let key = Bytes::copy_from_slice(key.value().strip_prefix(&prefix[..])?);
                Some(Ok((key, Bytes::copy_from_slice(value.value()))))
            }
            Err(error) => Some(Err(explain(error))),
        }))
    }

    fn task(&self, prefix: &[u8], disk: &mut Disk) -> Result<Task<Stored>> {
        let part = |part| self.under(&[prefix, &[part]].concat());
        let mut task = Task::default();
        for entry in part(PART_HEAD)? {
            match entry? {
                (key, counts) if key == "counts" => task.epoch = decode::<Counts>(&counts)?.epoch,
                (_, progress) => task.progress = progress,
            }
        }
        for entry in part(PART_OUTBOX)? {
            let (epoch, output) = entry?;
            task.outbox.insert(number(&epoch)?, write(disk, output)?);
        }
        for entry in part(PART_DEAD_LETTERS)? {
            let (id, letter) = entry?;
            let id = number(&id)?;
            Group::stage(disk, &[letter]).into_iter().for_each(|group| task.dead_letters.insert(id, group));
            Disk::flush(&mut disk.journal)?;
        }
        for (envelope, payload) in part(PART_ENVELOPES)?.zip(part(PART_PAYLOADS)?) {
            let Envelope { producer, previous, marker } = decode(&envelope?.1)?;
            task.post(Waiting { producer, previous, marker, payload: write(disk, payload?.1)? });
        }
        for entry in part(PART_PRODUCERS)? {
            let (id, producer) = entry?;
            let id = str::from_utf8(&id).ok().and_then(|id| {
                let (stage, index) = id.split_once('.')?;
                Some(TaskId { stage: stage.parse().ok()?, index: index.parse().ok()? })
            });
            let id = id.ok_or_else(|| damaged("a producer's name is unreadable"))?;
            task.producers.entry(id).or_default().marker = decode::<Producer>(&producer)?.marker;
        }
        self.fields(prefix, &mut task, disk)?;
        Ok(task)
    }

    /// The log has the changes that had yet to be merged into the state, and overrides it.
    fn fields(&self, prefix: &[u8], task: &mut Task<Stored>, disk: &mut Disk) -> Result<()> {
        let mut logged = BTreeMap::<(String, Bytes), Option<Bytes>>::new();
        for entry in self.under(&[prefix, &[PART_LOG]].concat())? {
            for (step, set, removed) in decode::<Vec<(String, Vec<Field>, Vec<Bytes>)>>(&entry?.1)? {
                logged.extend(set.into_iter().map(|(name, value)| ((step.clone(), name), Some(value))));
                logged.extend(removed.into_iter().map(|name| ((step.clone(), name), None)));
            }
        }
        let mut blobs = Blobs { task, disk, step: String::new(), fields: Vec::new(), size: 0 };
        for entry in self.under(&[prefix, &[PART_STATE]].concat())? {
            let (key, value) = entry?;
            let end = key.iter().position(|&byte| byte == 0).ok_or_else(|| damaged("a field has no step"))?;
            let field = (String::from_utf8_lossy(&key[..end]).into_owned(), key.slice(end + 1..));
            if !logged.contains_key(&field) {
                blobs.push(field, value)?;
            }
        }
        logged
            .into_iter()
            .try_for_each(|(field, value)| value.map_or(Ok(()), |value| blobs.push(field, value)))?;
        blobs.flush()
    }
}

/// Packs fields into blobs, each a MessagePack list of the names and values of one step.
struct Blobs<'a> {
    task: &'a mut Task<Stored>,
    disk: &'a mut Disk,
    step: String,
    fields: Vec<Field>,
    size: usize,
}

impl Blobs<'_> {
    fn push(&mut self, (step, name): (String, Bytes), value: Bytes) -> Result<()> {
        if let Some(name) = piece_name(&name) {
            self.task.blobs.insert(name, write(self.disk, value)?);
            return Ok(());
        }
        if step != self.step || self.size >= BLOB_BYTES {
            self.flush()?;
            self.step = step;
        }
        self.size += name.len() + value.len();
        self.fields.push((name, value));
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if !self.fields.is_empty() {
            let blob = rmp_serde::to_vec(&std::mem::take(&mut self.fields)).map_err(Error::failed)?;
            let name = format!("{}{:08}", blob_prefix(&self.step), self.task.blobs.len());
            self.task.blobs.insert(name, write(self.disk, blob.into())?);
            self.size = 0;
        }
        Ok(())
    }
}

fn blob_prefix(step: &str) -> String {
    format!("format1/{step}/")
}

/// A savepoint's fields are large, and are named by numbers, as no step's are. Each gets a blob of its own.
fn piece_name(field: &[u8]) -> Option<String> {
    Some(format!("format1:{}", str::from_utf8(field).ok()?.parse::<u64>().ok()?))
}

fn write(disk: &mut Disk, payload: Bytes) -> Result<Stored> {
    let stored = disk.stage(vec![payload], Purpose::Keeping);
    Disk::flush(&mut disk.journal).map(|()| stored)
}

/// A page is a blob, and the cursor the name of the next.
#[async_trait]
impl Format1 for FolderStore {
    async fn fields(
        &self,
        job: &JobId,
        task: TaskId,
        step: &str,
        cursor: Option<Bytes>,
    ) -> Result<Page<Field>> {
        let prefix = blob_prefix(step);
        let from = cursor.map_or_else(|| prefix.clone(), |name| String::from_utf8_lossy(&name).into_owned());
        self.read(job, task, move |disk, task| {
            let mut blobs = task.blobs.range(from..).take_while(|(name, _)| name.starts_with(&prefix));
            let items = blobs.next().map_or(Ok(Vec::new()), |(_, blob)| decode(&disk.load(blob)?))?;
            Ok(Page { items, cursor: blobs.next().map(|(name, _)| name.clone().into()) })
        })
        .await
    }

    async fn field(&self, job: &JobId, task: TaskId, step: &str, name: Bytes) -> Result<Option<Bytes>> {
        if let Some(name) = piece_name(&name) {
            let load = move |disk: &Disk, task: &Task<Stored>| {
                task.blobs.get(&name).map(|blob| disk.load(blob)).transpose()
            };
            return self.read(job, task, load).await;
        }
        let mut cursor = None;
        loop {
            let page = self.fields(job, task, step, cursor).await?;
            let found = page.items.into_iter().find_map(|(other, value)| (other == name).then_some(value));
            cursor = page.cursor;
            if found.is_some() || cursor.is_none() {
                return Ok(found);
            }
        }
    }
}

fn decode<T: DeserializeOwned>(record: &[u8]) -> Result<T> {
    rmp_serde::from_slice(record).map_err(damaged)
}

fn number(key: &[u8]) -> Result<u64> {
    key.try_into().map(u64::from_be_bytes).map_err(damaged)
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    files::damaged(FILE, cause)
}

fn explain(error: impl Into<redb::Error>) -> Error {
    match error.into() {
        redb::Error::Io(error) => match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => damaged(error),
            _ => files::explain(error),
        },
        redb::Error::Corrupted(cause) => damaged(cause),
        error @ redb::Error::TableDoesNotExist(_) => damaged(error),
        error => Error::failed(error),
    }
}

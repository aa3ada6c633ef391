//! A savepoint's parts, in the store or in a file. Each has a checksum.
//!
//! In the store they are the numbered blobs of a job with one task, so any store can hold them. A file is a
//! line of text, and then each part after its length.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use redbrook_core::store::{Blob, Commit, Lease, Store, Token};
use redbrook_core::{Error, JobId, Result, TaskId};
use xxhash_rust::xxh3::xxh3_64;

use super::{PartSink, SavepointPart, catalogue, migration};
use crate::data;
use crate::shared::manifest::{Manifest, from_json};
use crate::shared::{Origin, panicked};
use crate::state::log::InStore;

const FIRST_LINE: &[u8] = b"redbrook savepoint 2\n";
pub(super) const TASK: TaskId = TaskId { stage: 0, index: 0 };

/// Does file work off the runtime's threads.
pub(super) async fn on_disk<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let owned = path.to_owned();
    let done = tokio::task::spawn_blocking(move || work(&owned)).await.map_err(panicked)?;
    done.map_err(|cause| Error::failed(format!("savepoint {}: {cause}", path.display())))
}

enum Medium<'a> {
    Store(&'a dyn Store, Lease),
    File(Arc<File>, PathBuf),
}

pub(super) struct Writer<'a> {
    medium: Medium<'a>,
    parts: u64,
    pub bytes: u64,
}

impl<'a> Writer<'a> {
    pub(super) async fn in_store(store: &'a dyn Store, job: JobId) -> Result<Self> {
        store.create_task(&job, TASK).await?;
        // No one else knows this generation, so the lease is never taken away.
        let lease = Lease { job, task: TASK, token: Token(fastrand::u64(..)) };
        store.acquire(&lease, Duration::from_secs(1)).await?;
        Ok(Self { medium: Medium::Store(store, lease), parts: 0, bytes: 0 })
    }

    pub(super) async fn to_file(path: &Path) -> Result<Self> {
        let create =
            |path: &Path| File::create(path).and_then(|mut file| file.write_all(FIRST_LINE).map(|()| file));
        let file = Arc::new(on_disk(path, create).await?);
        Ok(Self { medium: Medium::File(file, path.to_owned()), parts: 0, bytes: 0 })
    }
}

#[async_trait]
impl PartSink for Writer<'_> {
    async fn put(&mut self, part: SavepointPart) -> Result<()> {
        let encoded = data::encode(&part)?;
        let frame = [&xxh3_64(&encoded).to_be_bytes()[..], &encoded].concat();
        self.parts += 1;
        self.bytes += frame.len() as u64;
        match &self.medium {
            Medium::Store(store, lease) => {
                let added = vec![Blob { name: blob_name(self.parts), bytes: frame.into() }];
                store
                    .commit(
                        lease,
                        &Commit { epoch: self.parts, added, from_source: true, ..Commit::default() },
                    )
                    .await
            }
            Medium::File(file, path) => {
                let (file, is_last) = (file.clone(), matches!(part, SavepointPart::End));
                on_disk(path, move |_| {
                    (&*file).write_all(&(frame.len() as u64).to_be_bytes())?;
                    (&*file).write_all(&frame)?;
                    if is_last { file.sync_all() } else { Ok(()) }
                })
                .await
            }
        }
    }
}

/// A savepoint, open for reading.
pub(in crate::worker) struct ArchiveReader<'a> {
    reader: Reader<'a>,
    manifest: Manifest,
}

struct Reader<'a> {
    medium: Medium<'a>,
    name: String,
    parts: u64,
    /// Whether its parts are for the [migration] to read.
    is_old: bool,
}

impl<'a> ArchiveReader<'a> {
    pub(in crate::worker) async fn open(store: &'a dyn Store, job: &str, origin: &Origin) -> Result<Self> {
        let (medium, name, is_old) = match origin {
            Origin::Named(name) => {
                let lease =
                    Lease { job: catalogue::find(store, job, name).await?, task: TASK, token: Token(0) };
                let first =
                    migration::piece_in_store(InStore { store, job: &lease.job, task: TASK }, 1).await?;
                (Medium::Store(store, lease), name.clone(), first.is_some())
            }
            Origin::File(path) => {
                let open = |path: &Path| {
                    let mut file = File::open(path)?;
                    let line = read_up_to(&mut file, FIRST_LINE.len() as u64)?;
                    match line.strip_prefix(b"redbrook savepoint ") {
                        _ if line == FIRST_LINE || line == migration::FIRST_LINE => {
                            Ok((file, line != FIRST_LINE))
                        }
                        Some(format) => Err(io::Error::other(format!(
                            "it has format {}, and this build reads up to format 2; use a newer Redbrook",
                            format.trim_ascii().escape_ascii()
                        ))),
                        None => Err(io::Error::other("it is no savepoint")),
                    }
                };
                let (file, is_old) = on_disk(path, open).await?;
                (Medium::File(Arc::new(file), path.clone()), path.display().to_string(), is_old)
            }
        };
        let mut reader = Reader { medium, name, parts: 0, is_old };
        let first = reader.next().await?;
        let first = if is_old { migration::Pieces::first(&first) } else { data::decode(&first) };
        let SavepointPart::Manifest(json) = first? else { return Err(reader.damaged()) };
        Ok(Self { manifest: from_json(&format!("savepoint {}", reader.name), &json)?, reader })
    }

    pub(in crate::worker) fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub(in crate::worker) async fn copy_to(&mut self, sink: &mut dyn PartSink) -> Result<()> {
        if self.reader.is_old {
            let mut pieces = migration::Pieces::of(&self.manifest);
            while pieces.put(&self.reader.next().await?, sink).await? {}
            return Ok(());
        }
        loop {
            match data::decode(&self.reader.next().await?)? {
                SavepointPart::End => return Ok(()),
                part => sink.put(part).await?,
            }
        }
    }
}

impl Reader<'_> {
    /// The next part, as it is encoded.
    async fn next(&mut self) -> Result<Bytes> {
        self.parts += 1;
        let frame = match &self.medium {
            Medium::Store(store, Lease { job, .. }) if self.is_old => {
                migration::piece_in_store(InStore { store: *store, job, task: TASK }, self.parts).await?
            }
            Medium::Store(store, lease) => {
                store.read_blobs(&lease.job, TASK, &[blob_name(self.parts)]).await?.pop().flatten()
            }
            Medium::File(file, path) => {
                let file = file.clone();
                on_disk(path, move |_| match read_up_to(&*file, 8)?.try_into() {
                    Ok(length) => Ok(Some(Bytes::from(read_up_to(&*file, u64::from_be_bytes(length))?))),
                    Err(_) => Ok(None),
                })
                .await?
            }
        };
        let checked = |frame: Bytes| {
            let (sum, encoded) = frame.split_first_chunk()?;
            (*sum == xxh3_64(encoded).to_be_bytes()).then(|| frame.slice_ref(encoded))
        };
        frame.and_then(checked).ok_or_else(|| self.damaged())
    }

    fn damaged(&self) -> Error {
        let Self { name, parts, .. } = self;
        Error::damaged(format!("savepoint {name} is damaged or cut short at piece {parts}; use another one"))
    }
}

fn blob_name(part: u64) -> String {
    format!("part/{part}")
}

/// Allocates only for what is there, whatever a damaged length says.
fn read_up_to(file: impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

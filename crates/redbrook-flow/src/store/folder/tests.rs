//! Crashes and damage at chosen points. The store in memory, given the same calls, says what the folder must hold.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs};

use bytes::Bytes;
use fastrand::Rng;
use parking_lot::Mutex;
use redbrook_core::store::*;
use redbrook_core::{ErrorKind, JobId, Marker, Result, TaskId};
use tempfile::{TempDir, tempdir};
use tokio::sync::oneshot;

use super::compaction::{Compactor, checkpoint};
use super::disk::Disk;
use super::files::{Files, HEAD, segment_name};
use super::recovery;
use crate::store::MemoryStore;
use crate::store::embedded::Embedded;
use crate::store::medium::{Backend, Durable};

const TASKS: [TaskId; 2] = [TaskId { stage: 0, index: 0 }, TaskId { stage: 1, index: 0 }];

/// A folder with no thread of its own, so that a test decides when it compacts.
struct Manual(Mutex<Disk>);

impl fmt::Display for Manual {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("folder")
    }
}

impl Backend for Manual {
    type Medium = Disk;

    async fn run<R: Send + 'static>(
        &self,
        durable: Durable,
        work: impl FnOnce(&mut Disk) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let (reply, outcome) = oneshot::channel();
        self.0.lock().call(durable, work, move |outcome| drop(reply.send(outcome)));
        outcome.await.unwrap()
    }
}

fn manual(disk: Disk) -> Embedded<Manual> {
    Embedded {
        backend: Arc::new(Manual(Mutex::new(disk))),
        ephemeral: Arc::default(),
        wakers: Arc::default(),
    }
}

fn lease(task: TaskId) -> Lease {
    Lease { job: JobId { name: "job".into(), generation: 1 }, task, token: Token(1) }
}

async fn claim(store: &(impl TaskLog + Coordination), task: TaskId) {
    store.create_task(&lease(task).job, task).await.unwrap();
    assert!(store.acquire(&lease(task), Duration::MAX).await.unwrap());
}

#[derive(Default, PartialEq)]
struct Contents {
    head: Head,
    blobs: BTreeMap<String, Option<Bytes>>,
    outbox: Vec<(u64, Bytes)>,
    inbox: Vec<(BatchId, Batch)>,
    marker: Option<Posted>,
    dead_letters: Vec<(LetterId, Bytes)>,
}

type Everything = (Option<Bytes>, Vec<Contents>);

async fn everything(store: &(impl TaskLog + Coordination)) -> Result<Everything> {
    let mut tasks = Vec::new();
    for task in TASKS {
        let job = &lease(task).job;
        let (head, names) = store.list_blobs(job, task).await?;
        let blobs = store.read_blobs(job, task, &names).await?;
        let stray = Marker { epoch: u64::MAX, nonce: 0 };
        let probe = Batch { producer: TASKS[0], previous: stray, marker: stray, payload: Bytes::new() };
        tasks.push(Contents {
            blobs: names.into_iter().zip(blobs).collect(),
            outbox: store.outbox(job, task).await?,
            inbox: if head.inbox > 0 {
                store.inbox(job, task).await?.next(usize::MAX).await?
            } else {
                Vec::new()
            },
            marker: Some(store.post(job, task, &probe, 0).await?),
            dead_letters: store.dead_letters(job, task, LetterId::default()).await?,
            head: Head { leased: false, ..head },
        });
    }
    Ok((store.manifest("job").await?, tasks))
}

/// The files of a folder at one instant, by name.
type Image = BTreeMap<String, Vec<u8>>;

/// What a store finds after a crash that left `image`. It must also find it again after a write of its own.
async fn recovered(image: &Image) -> Result<Everything> {
    let folder = tempdir().unwrap();
    image.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    let recover = || recovery::recover(Arc::new(Files::lock(folder.path())?), u64::MAX).map(manual);
    let store = recover()?;
    let found = everything(&store).await?;
    store.create_task(&lease(TASKS[0]).job, TaskId { stage: 9, index: 9 }).await.unwrap();
    drop(store);
    assert!(everything(&recover().unwrap()).await.unwrap() == found);
    Ok(found)
}

/// A folder and its model, under a seeded stream of calls.
struct Trial {
    folder: TempDir,
    store: Embedded<Manual>,
    model: MemoryStore,
    dice: Rng,
    max_payload: usize,
    /// The last that task 0 committed, and the marker of its last batch.
    sent: (Bytes, Marker),
}

macro_rules! on_both {
    ($trial:ident.$call:ident($($argument:expr),*)) => {
        assert_eq!($trial.store.$call($($argument),*).await.unwrap(), $trial.model.$call($($argument),*).await.unwrap())
    };
}

impl Trial {
    async fn start(seed: u64, segment_bytes: u64, max_payload: usize) -> Self {
        let (folder, model) = (tempdir().unwrap(), MemoryStore::new());
        let store = manual(recovery::open(folder.path(), segment_bytes).unwrap());
        for task in TASKS {
            claim(&store, task).await;
            claim(&model, task).await;
        }
        Self { folder, store, model, dice: Rng::with_seed(seed), max_payload, sent: Default::default() }
    }

    fn payload(&mut self) -> Bytes {
        let mut bytes = vec![0; self.dice.usize(1..self.max_payload)];
        self.dice.fill(&mut bytes);
        bytes.into()
    }

    /// Makes one call that changes something.
    async fn call(&mut self) {
        let task = TASKS[self.dice.usize(..2)];
        let (lease, job) = (&lease(task), &lease(task).job);
        let (head, names) = self.model.list_blobs(job, task).await.unwrap();
        match self.dice.u8(..10) {
            0 => {
                let (old, new) =
                    (self.model.manifest("job").await.unwrap(), Some(self.dice.u64(..).to_string().into()));
                on_both!(self.swap_manifest("job", old.clone(), new.clone()));
            }
            1..4 => on_both!(self.forget(lease, head.epoch)),
            4..6 => {
                let (rows, previous) = self.sent.clone();
                self.sent.1.epoch += 1;
                let payload = rows.slice(rows.len() / 8..);
                let batch = Batch { producer: TASKS[0], previous, marker: self.sent.1, payload };
                on_both!(self.post(job, TASKS[1], &batch, usize::MAX));
            }
            _ => {
                let mut commit =
                    Commit { epoch: head.epoch + 1, output: vec![self.payload()], ..Commit::default() };
                commit.progress = self.dice.u64(..).to_string().into();
                commit.added.push(Blob { name: format!("{:04}", commit.epoch), bytes: self.payload() });
                // A few blobs outlive their neighbours by far.
                commit.removed = names.into_iter().filter(|name| !name.ends_with('1')).collect();
                commit.dead_letters.extend((self.dice.u8(..4) == 0).then(|| "{}".into()));
                if head.inbox > 0 {
                    for (id, batch) in
                        self.store.inbox(job, task).await.unwrap().next(usize::MAX).await.unwrap()
                    {
                        commit.consumed.push(Consumed {
                            id,
                            producer: batch.producer,
                            size: batch.payload.len(),
                        });
                        commit.output.push(batch.payload);
                    }
                } else if task == TASKS[0] {
                    self.sent.0 = commit.output[0].clone();
                }
                on_both!(self.commit(lease, &commit));
            }
        }
    }

    async fn expected(&self) -> Everything {
        everything(&self.model).await.unwrap()
    }

    /// Once all is synced, and what is due to be deleted is gone.
    fn image(&self) -> Image {
        let disk = self.store.backend.0.lock();
        disk.journal.syncer.wait(disk.journal.end()).unwrap();
        image_of(self.folder.path())
    }
}

fn image_of(folder: &Path) -> Image {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names = names.filter(|name| name == HEAD || name.ends_with(".segment"));
    names.map(|name| (name.clone(), fs::read(folder.join(name)).unwrap())).collect()
}

/// The files as they were when all that `after` has was written, but nothing synced or deleted since `before`.
fn unsynced(before: &Image, after: &Image) -> Image {
    let segments = after.clone().into_iter().filter(|(name, _)| name != HEAD);
    before.clone().into_iter().chain(segments).collect()
}

/// Each byte that `image` has beyond `before`.
fn new_bytes(before: &Image, image: &Image) -> Vec<(String, usize)> {
    let new = |name: &String| before.get(name).map_or(0, Vec::len)..image[name].len();
    image.keys().flat_map(|name| new(name).map(|offset| (name.clone(), offset))).collect()
}

/// A power cut may spoil any part of what was not synced, and leave later parts whole.
fn spoilt(image: &Image, (name, offset): &(String, usize)) -> [Image; 2] {
    let [mut cut, mut flipped] = [image.clone(), image.clone()];
    cut.get_mut(name).unwrap().truncate(*offset);
    flipped.get_mut(name).unwrap()[*offset] ^= 1 << (offset % 8);
    [cut, flipped]
}

#[tokio::test]
async fn a_tail_that_is_torn_at_any_byte_is_cut_off_at_the_last_whole_call() {
    let mut trial = Trial::start(1, 200, 12).await;
    trial.call().await;
    let synced = trial.image();
    let mut history = vec![(synced.clone(), trial.expected().await)];
    for _ in 0..4 {
        trial.call().await;
        history.push((trial.image(), trial.expected().await));
    }
    let image = unsynced(&synced, &trial.image());
    assert!(image.len() > synced.len(), "the tail should span segments");
    for pair in history.windows(2) {
        for place in new_bytes(&pair[0].0, &pair[1].0) {
            for spoilt in spoilt(&image, &place) {
                assert!(recovered(&spoilt).await.unwrap() == pair[0].1, "at {place:?}");
            }
        }
    }
    assert!(recovered(&image).await.unwrap() == trial.expected().await);
}

#[tokio::test]
async fn damage_at_any_byte_that_was_synced_is_reported_unless_nothing_needs_that_byte() {
    let mut trial = Trial::start(2, 200, 12).await;
    for call in 0..6 {
        if call == 3 {
            checkpoint(&mut trial.store.backend.0.lock()).unwrap();
        }
        trial.call().await;
    }
    let (image, expected, mut reported) = (trial.image(), trial.expected().await, 0);
    let places = new_bytes(&Image::new(), &image);
    let without = |name| image.clone().into_iter().filter(|(other, _)| other != name).collect();
    let missing = image.keys().filter(|name| *name != HEAD).map(without);
    for spoilt in places.iter().flat_map(|place| spoilt(&image, place)).chain(missing) {
        match recovered(&spoilt).await {
            Ok(found) => assert!(found == expected),
            // A flipped bit can make the head name a later format.
            Err(error) if error.to_string().contains("has format") => {}
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
                reported += 1;
            }
        }
    }
    assert!(reported > places.len());
}

#[tokio::test]
async fn a_crash_at_any_step_of_a_compaction_loses_nothing() {
    for seed in 0..2 {
        let mut trial = Trial::start(seed, 32 << 10, 10_000).await;
        let (mut compactor, mut steps) = (Compactor::new(&trial.store.backend.0.lock()), 0);
        for call in 1..=90 {
            trial.call().await;
            if call % 15 == 0 {
                compactor.survey(&mut trial.store.backend.0.lock(), false);
            }
            if compactor.pause() > Duration::ZERO {
                continue;
            }
            let (before, expected) = (trial.image(), trial.expected().await);
            compactor.go_on(&mut trial.store.backend.0.lock());
            let after = trial.image();
            let (written, mut undeleted) = (unsynced(&before, &after), before.clone());
            undeleted.extend(after.clone());
            let torn = trial.dice.choice(new_bytes(&before, &written)).map(|place| spoilt(&written, &place));
            for image in [written, undeleted, after].iter().chain(torn.iter().flatten()) {
                assert!(recovered(image).await.unwrap() == expected, "seed {seed}, call {call}");
            }
            steps += 1;
        }
        assert!(steps > 10, "seed {seed} made only {steps} steps");
    }
}

#[tokio::test]
async fn under_load_the_folder_stays_within_twice_what_is_live_and_a_few_segments() {
    const SEGMENT_BYTES: usize = 32 << 10;

    let mut trial = Trial::start(3, SEGMENT_BYTES as u64, 10_000).await;
    let mut compactor = Compactor::new(&trial.store.backend.0.lock());
    let size = |trial: &Trial| trial.image().values().map(Vec::len).sum::<usize>();
    let live = |(_, tasks): Everything| {
        let sizes = tasks.iter().flat_map(|task| {
            let payloads = task.blobs.values().flatten().chain(task.outbox.iter().map(|(_, entry)| entry));
            payloads.chain(task.inbox.iter().map(|(_, batch)| &batch.payload)).map(Bytes::len)
        });
        sizes.sum::<usize>()
    };
    let mut written_over = 0;
    for call in 1..=600 {
        trial.call().await;
        compactor.step(&mut trial.store.backend.0.lock());
        if call % 50 == 0 {
            let (size, live) = (size(&trial), live(trial.expected().await));
            assert!(size < 2 * live + 10 * SEGMENT_BYTES, "{size} bytes for {live} after call {call}");
            assert!(recovered(&trial.image()).await.unwrap() == trial.expected().await, "after call {call}");
            let end = trial.store.backend.0.lock().journal.end();
            written_over += usize::from(trial.image()[&segment_name(end.segment)].len() as u64 > end.offset);
        }
    }
    assert!(trial.store.backend.0.lock().journal.appended_bytes > 80 * SEGMENT_BYTES as u64);
    assert!(written_over > 0, "no crash came while a spare was being written over");

    // The load ends.
    compactor.survey(&mut trial.store.backend.0.lock(), false);
    while compactor.pause().is_zero() {
        compactor.go_on(&mut trial.store.backend.0.lock());
    }
    assert!(size(&trial) < 2 * live(trial.expected().await) + SEGMENT_BYTES);
    assert!(recovered(&trial.image()).await.unwrap() == trial.expected().await);
}

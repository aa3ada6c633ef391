//! The log and its snapshots against a map, on the memory store and on paused time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fastrand::Rng;
use redbrook_core::store::{Blob, Commit, Lease, Store, Token};
use redbrook_core::{ErrorKind, JobId, Result, TaskId};
use tokio::time::timeout;

use super::*;
use crate::state::{Changes, Field, Segment, SegmentId, Table, field_name};
use crate::{MemoryStore, data};

const TASK: TaskId = TaskId { stage: 0, index: 0 };
const STEPS: [&str; 2] = ["first", "second"];

/// A table that writes down each change as it comes, so a commit may have one name many times.
#[derive(Clone, Default)]
struct Model {
    fields: BTreeMap<String, String>,
    segments: BTreeMap<SegmentId, (Bytes, usize)>,
    pending: Vec<Change>,
}

#[derive(Clone)]
enum Change {
    Set(String, String),
    Remove(String),
    AddSegment(Bytes),
    /// Of the segment in this place, if there is one.
    Trim(usize),
    DropSegment(usize),
}

impl Table for Model {
    fn unsaved(&self) -> usize {
        self.pending.len()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        for change in std::mem::take(&mut self.pending) {
            match change {
                Change::Set(key, value) => {
                    changes.set(&key, &(), &value)?;
                    self.fields.insert(key, value);
                }
                Change::Remove(key) => {
                    changes.put(&key, &(), None::<&()>, self.fields.remove(&key).is_some())?
                }
                Change::AddSegment(bytes) => {
                    _ = self.segments.insert(changes.add_segment(bytes.clone()), (bytes, 0))
                }
                Change::Trim(place) => {
                    if let Some((&id, (_, trimmed))) = self.segments.iter_mut().nth(place) {
                        *trimmed += 1;
                        changes.trim_segment(id, *trimmed);
                    }
                }
                Change::DropSegment(place) => {
                    if let Some(&id) = self.segments.keys().nth(place) {
                        self.segments.remove(&id);
                        changes.drop_segment(id);
                    }
                }
            }
        }
        Ok(())
    }

    fn fields(&self) -> usize {
        self.fields.len()
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        let (key, ()) = field.name()?;
        assert!(self.fields.insert(key, field.value()?).is_none(), "a field came twice");
        Ok(())
    }

    fn restore_segment(&mut self, id: SegmentId, bytes: Bytes, trimmed: usize) -> Result<()> {
        assert!(self.segments.keys().all(|earlier| *earlier < id), "segments came out of order");
        self.segments.insert(id, (bytes, trimmed));
        Ok(())
    }
}

impl Model {
    fn content(&self) -> (&BTreeMap<String, String>, Vec<&(Bytes, usize)>) {
        (&self.fields, self.segments.values().collect())
    }
}

/// One task in a store.
struct Disk {
    store: Arc<dyn Store>,
    lease: Lease,
    blobs_read: AtomicUsize,
}

#[async_trait]
impl Blobs for Disk {
    async fn page(&self, names: &[String]) -> Result<Vec<Bytes>> {
        let page = InStore { store: &*self.store, job: &self.lease.job, task: TASK }.page(names).await?;
        self.blobs_read.fetch_add(page.len(), Ordering::Relaxed);
        Ok(page)
    }
}

impl Disk {
    async fn new() -> Arc<Self> {
        let store: Arc<dyn Store> = Arc::new(MemoryStore::new());
        let lease = Lease { job: JobId { name: "test".into(), generation: 1 }, task: TASK, token: Token(1) };
        store.create_task(&lease.job, TASK).await.unwrap();
        store.acquire(&lease, Duration::from_secs(1)).await.unwrap();
        Arc::new(Self { store, lease, blobs_read: AtomicUsize::new(0) })
    }

    async fn commit(&self, commit: Commit, stored: &StoredState) {
        let epoch = self.store.head(&self.lease.job, TASK).await.unwrap().epoch + 1;
        let commit = Commit { epoch, progress: data::encode(stored).unwrap(), ..commit };
        self.store.commit(&self.lease, &commit).await.unwrap();
    }

    async fn stored(&self) -> StoredState {
        let head = self.store.head(&self.lease.job, TASK).await.unwrap();
        if head.epoch == 0 { StoredState::default() } else { data::decode(&head.progress).unwrap() }
    }

    async fn names(&self) -> Vec<String> {
        self.store.list_blobs(&self.lease.job, TASK).await.unwrap().1
    }

    async fn blob(&self, name: &str) -> Bytes {
        self.page(&[name.into()]).await.unwrap().remove(0)
    }

    async fn bytes(&self) -> usize {
        let mut bytes = 0;
        for name in self.names().await {
            bytes += self.blob(&name).await.len();
        }
        bytes
    }

    async fn restore(&self) -> Result<([Model; 2], Vec<Bytes>)> {
        let (stored, mut tables) = (self.stored().await, <[Model; 2]>::default());
        let mut scan = Scan::open(self, &stored, TASK, &STEPS).await?;
        while scan
            .fields(|step, name, value| {
                tables[step].restore(&Field::parse(name, value, &stored.layouts)?).map(|()| true)
            })
            .await?
        {}
        while let Some(segments) = scan.segments().await? {
            for (step, id, Segment { bytes, trimmed, .. }) in segments {
                tables[step].restore_segment(id, bytes, trimmed)?;
            }
        }
        Ok((tables, scan.into_log()))
    }

    /// Checks that it has the blobs of the state, and no others.
    async fn assert_no_orphans(&self, tables: &[Model]) {
        let stored = self.stored().await;
        let blocks = stored.snapshots.iter().flat_map(|it| (0..=it.blocks).map(|block| it.locate(block).0));
        let segments = tables.iter().flat_map(|table| table.segments.keys()).map(|id| id.blob_name());
        let mut names: Vec<_> =
            blocks.chain(segments).chain(stored.log.clone().map(blobs::log_name)).collect();
        names.sort();
        assert_eq!(self.names().await, names);
    }
}

/// The owner of a task with two steps.
struct Owner {
    disk: Arc<Disk>,
    log: StateLog,
    tables: [Model; 2],
}

impl Owner {
    async fn take_over(disk: &Arc<Disk>, limits: Limits) -> Self {
        let (tables, log) = disk.restore().await.unwrap();
        let log =
            StateLog::open(disk.stored().await, log, disk.clone(), compaction_threads(), limits).unwrap();
        Self { disk: disk.clone(), log, tables }
    }

    async fn commit(&mut self, step: usize, changes: impl IntoIterator<Item = Change>) {
        self.tables[step].pending.extend(changes);
        let (mut changes, mut commit) = (self.log.changes(), Commit::default());
        for (step, table) in self.tables.iter_mut().enumerate() {
            changes.save(step, 0, table).unwrap();
        }
        self.log.append(changes, &mut commit).unwrap();
        self.disk.commit(commit, self.log.stored()).await;
        self.log.has_work().unwrap();
        while self.log.is_behind() {
            assert!(self.compact_within(Duration::from_secs(1)).await);
        }
    }

    /// Makes one commit for a compaction, if one has anything by then.
    async fn compact_within(&mut self, time: Duration) -> bool {
        let Ok(work) = timeout(time, self.log.until_work()).await else { return false };
        work.unwrap();
        let mut commit = Commit::default();
        self.log.compact(&mut commit);
        self.disk.commit(commit, self.log.stored()).await;
        true
    }

    async fn idle(&mut self, time: Duration) {
        while self.compact_within(time).await {}
    }
}

/// Short keys, keys that share more than the sort's prefix, and keys whose length takes two bytes.
fn key(number: usize) -> String {
    format!("{}{number}", "k".repeat([0, 0, 20, 200][number % 4]))
}

fn random_change(rng: &mut Rng, keys: usize, removals: u8) -> Change {
    match rng.u8(..100) {
        0..3 => Change::AddSegment(vec![rng.u8(..); rng.usize(..40)].into()),
        3 => Change::Trim(rng.usize(..3)),
        4..8 => Change::DropSegment(rng.usize(..3)),
        _ if rng.u8(..100) < removals => Change::Remove(key(rng.usize(..keys))),
        _ => {
            let length = rng.choice([0, 1, 5, 5, 5, 124, 125, 300]).unwrap();
            Change::Set(key(rng.usize(..keys)), rng.alphabetic().to_string().repeat(length))
        }
    }
}

fn set(number: usize, bytes: usize) -> Change {
    Change::Set(number.to_string(), "v".repeat(bytes))
}

async fn assert_lookups(lookup: &Lookup, owner: &Owner, step: usize, key: &String) {
    let (disk, stored, table) = (&*owner.disk, owner.disk.stored().await, &owner.tables[step]);
    let name = field_name(0, key, &()).unwrap();
    let value = lookup.field(disk, &stored, step, &name).await.unwrap();
    assert_eq!(value.map(|value| data::decode(&value).unwrap()).as_ref(), table.fields.get(key));

    for prefix in [&name[..0], &name[..1], &name[..]] {
        let mut found = Model::default();
        let take = |name: &[u8], value: &[u8]| {
            found.restore(&Field::parse(name, value, &stored.layouts)?).map(|()| true)
        };
        lookup.fields(disk, &stored, step, prefix, take).await.unwrap();
        let expected =
            table.fields.iter().filter(|(key, _)| field_name(0, key, &()).unwrap().starts_with(prefix));
        assert!(found.fields.iter().eq(expected));
    }
    let listed =
        lookup.segments(disk, &stored, step).await.unwrap().into_iter().map(|it| (it.id, it.trimmed));
    assert!(listed.eq(table.segments.iter().map(|(id, (_, trimmed))| (*id, *trimmed))));
}

#[tokio::test(start_paused = true)]
async fn restores_and_lookups_agree_with_a_map_whenever_the_owner_crashes() {
    let (mut crashes_in_a_snapshot, mut overlaps) = (0, 0);
    for seed in 0..60 {
        let (mut rng, disk, lookup) = (Rng::with_seed(seed), Disk::new().await, Lookup::default());
        let limits = Limits::scaled_to(rng.choice([16, 200, 2_000]).unwrap());
        let (keys, mut removals) = (rng.choice([2, 30, 200]).unwrap(), 0);
        let mut owner = Owner::take_over(&disk, limits).await;
        for _ in 0..200 {
            match rng.u8(..100) {
                0..45 => {
                    let changes = (0..rng.usize(..12)).map(|_| random_change(&mut rng, keys, removals));
                    let changes: Vec<_> = changes.collect();
                    owner.commit(rng.usize(..2), changes).await;
                }
                45..85 => _ = owner.compact_within(Duration::from_millis(rng.u64(1..2_000))).await,
                85..88 => removals = rng.choice([0, 30, 100]).unwrap(),
                88..96 => assert_lookups(&lookup, &owner, rng.usize(..2), &key(rng.usize(..keys))).await,
                _ => {
                    crashes_in_a_snapshot += usize::from(!owner.log.stored().unfinished.is_empty());
                    let before = std::mem::replace(&mut owner, Owner::take_over(&disk, limits).await).tables;
                    assert!(
                        before.iter().map(Model::content).eq(owner.tables.iter().map(Model::content)),
                        "{seed}"
                    );
                }
            }
            overlaps += usize::from(owner.log.stored().unfinished.len() == 2);
        }
        owner.idle(Duration::from_secs(3_600)).await;
        disk.assert_no_orphans(&owner.tables).await;
        let (restored, _) = disk.restore().await.unwrap();
        assert!(restored.iter().map(Model::content).eq(owner.tables.iter().map(Model::content)), "{seed}");
    }
    assert!(crashes_in_a_snapshot > 20 && overlaps > 20, "{crashes_in_a_snapshot} and {overlaps}");
}

#[tokio::test(start_paused = true)]
async fn what_is_stored_stays_within_a_multiple_of_the_live_state() {
    const KEYS: usize = 2_000;
    const LOG: usize = 4_000;
    let (disk, mut rng) = (Disk::new().await, Rng::with_seed(1));
    let mut owner = Owner::take_over(&disk, Limits::scaled_to(LOG)).await;
    owner.commit(0, (0..KEYS).map(|key| set(key, 30))).await;
    let live = disk.bytes().await;

    let (mut most_bytes, mut most_snapshots) = (0, 0);
    for _ in 0..400 {
        owner.commit(0, (0..50).map(|_| set(rng.usize(..KEYS), 30))).await;
        while owner.compact_within(Duration::from_millis(1)).await {
            if !owner.log.stored().unfinished.is_empty() && rng.u8(..16) == 0 {
                most_bytes = most_bytes.max(disk.bytes().await);
            }
            most_snapshots = most_snapshots.max(owner.log.stored().snapshots.len());
        }
    }
    assert!((2 * live..5 * live).contains(&most_bytes), "{most_bytes} bytes for {live}");
    // Two for each factor of three between the log and all that is stored, and those that come during a merge.
    assert!(most_snapshots <= 10, "{most_snapshots} snapshots");

    owner.commit(0, (KEYS / 100..KEYS).map(|key| Change::Remove(key.to_string()))).await;
    owner.idle(Duration::from_secs(2)).await;
    assert!(disk.bytes().await < live / 50);

    owner.commit(0, (0..KEYS).map(|key| Change::Remove(key.to_string()))).await;
    assert_eq!(disk.names().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_few_large_dead_entries_do_not_stay_for_ever() {
    let disk = Disk::new().await;
    let mut owner = Owner::take_over(&disk, Limits::scaled_to(4_000)).await;
    owner.commit(0, (0..100).map(|key| set(key, if key == 0 { 50_000 } else { 1 }))).await;
    owner.idle(Duration::from_secs(1)).await;
    owner.commit(0, [Change::Remove("0".into())]).await;
    owner.idle(Duration::from_secs(90)).await;
    assert!(disk.bytes().await < 2_000);
}

#[tokio::test(start_paused = true)]
async fn commits_that_rewrite_everything_need_no_snapshot() {
    let disk = Disk::new().await;
    let mut owner = Owner::take_over(&disk, Limits::scaled_to(4_000)).await;
    for round in 0..100 {
        owner.commit(0, (0..20).map(|key| set(key, round % 7))).await;
        assert!(!owner.log.is_busy() && disk.names().await.len() <= 5);
    }
    // As many entries as there are fields, but not one for each.
    for _ in 0..8 {
        owner.commit(0, (0..20).map(|key| set(key % 19, 9))).await;
    }
    assert_eq!(disk.restore().await.unwrap().0[0].fields, owner.tables[0].fields);
}

#[tokio::test(start_paused = true)]
async fn a_lookup_fetches_only_what_is_new() {
    let (disk, lookup) = (Disk::new().await, Lookup::default());
    let mut owner = Owner::take_over(&disk, Limits::scaled_to(4_000)).await;
    owner.commit(0, (0..1_000).map(|key| set(key, 10))).await;
    owner.idle(Duration::from_secs(1)).await;
    owner.commit(0, [set(1, 1)]).await;
    let reads_for = async |key: &str| {
        disk.blobs_read.store(0, Ordering::Relaxed);
        let name = field_name(0, &key, &()).unwrap();
        assert!(lookup.field(&*disk, &disk.stored().await, 0, &name).await.unwrap().is_some());
        disk.blobs_read.load(Ordering::Relaxed)
    };
    assert_eq!([reads_for("7").await, reads_for("8").await, reads_for("1").await], [3, 1, 0]);
    owner.commit(0, [set(2, 1)]).await;
    assert_eq!([reads_for("2").await, reads_for("2").await], [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_restore_notices_any_blob_that_is_missing_changed_or_misplaced() {
    let disk = Disk::new().await;
    let mut owner = Owner::take_over(&disk, Limits::scaled_to(400)).await;
    owner.commit(0, (0..40).map(|key| set(key, 10))).await;
    owner.idle(Duration::from_secs(1)).await;
    owner.commit(1, [set(0, 1), Change::AddSegment("records".into())]).await;
    owner.commit(1, [set(1, 1)]).await;
    let (stored, mut names) = (disk.stored().await, disk.names().await);
    names.retain(|name| *name != stored.snapshots[0].locate(Snapshot::INDEX).0);
    assert!(
        ["log/", "snapshot/", "segment/"].iter().all(|kind| names.iter().any(|name| name.starts_with(kind)))
    );

    let put = async |name: &String, bytes: Option<Bytes>| {
        disk.commit(Commit { removed: vec![name.clone()], ..Commit::default() }, &stored).await;
        let added = bytes.into_iter().map(|bytes| Blob { name: name.clone(), bytes }).collect();
        disk.commit(Commit { added, ..Commit::default() }, &stored).await;
    };
    for (name, next) in names.iter().zip(names.iter().cycle().skip(1)) {
        let (whole, other) = (disk.blob(name).await, disk.blob(next).await);
        let flipped = [&[whole[0] ^ 1], &whole[1..]].concat();
        for damaged in [None, Some(flipped.into()), Some(whole.slice(..whole.len() - 1)), Some(other)] {
            put(name, damaged).await;
            let Err(error) = disk.restore().await else { panic!("the damage to {name} went unnoticed") };
            assert!(error.kind() == ErrorKind::Damaged && error.to_string().contains(name), "{error}");
        }
        put(name, Some(whole)).await;
    }

    let mut miscounted = stored.clone();
    miscounted.sizes[1].fields += 1;
    disk.commit(Commit::default(), &miscounted).await;
    let error = disk.restore().await.err().unwrap().to_string();
    assert!(error.contains("step second in task 0.0: it has 2 fields, and 3 were committed"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_loader_writes_few_commits_and_snapshots_that_an_owner_goes_on_from() {
    let (disk, limits) = (Disk::new().await, Limits::scaled_to(20_000));
    let (mut loader, mut commits) = (Loader::new(limits), 0);
    let fields: BTreeMap<_, _> = (0..3_000).map(|number| (key(number), number.to_string())).collect();
    for (number, (key, value)) in fields.iter().enumerate() {
        loader.put_field(1, &field_name(0, key, &()).unwrap(), &data::encode(value).unwrap());
        if number % 100 == 0 {
            loader.put_segment(0, Segment { table: 0, bytes: key.clone().into(), trimmed: number });
        }
        while let Some(commit) = loader.next_commit(&*disk, number + 1 == fields.len()).await.unwrap() {
            disk.commit(commit, &loader.stored()).await;
            commits += 1;
        }
    }
    assert!(commits < 60 && disk.stored().await.snapshots.len() <= 5, "{commits} commits");
    let mut owner = Owner::take_over(&disk, limits).await;
    assert_eq!(owner.tables[1].fields, fields);
    assert!(owner.tables[0].segments.values().map(|(_, trimmed)| *trimmed).eq((0..3_000).step_by(100)));
    owner.commit(0, [Change::AddSegment("later".into())]).await;
    assert_eq!(disk.restore().await.unwrap().0[0].content(), owner.tables[0].content());
    disk.assert_no_orphans(&owner.tables).await;
}

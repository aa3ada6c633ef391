use std::fmt::Debug;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;
use std::{io, ops};

use redbrook_client::Command;
use redbrook_core::sink::{Delivery, Opening};
use redbrook_core::source::{self, Extent, Flow, Reader, Split};
use redbrook_core::store::{Batch, Blob, Commit, Coordination, Lease, TaskLog, Token};
use redbrook_core::{ErrorKind, JobId, Marker, Result, Sink, Source, TaskId};
use redbrook_redis::stream::StreamPosition;
use redbrook_redis::{Redis, RedisStore};
use redbrook_testkit::{Cluster, PATIENCE, Server};

pub(crate) const LONG: Duration = Duration::from_secs(3_600);
pub(crate) const ROOMY: usize = 1 << 30;
pub(crate) const TASK: TaskId = TaskId { stage: 1, index: 0 };
/// What the keys of [`TASK`] of [`job`] start with.
pub(crate) const TASK_KEYS: &str = "rb:{job:0000000000000007:1.0}";

/// For tests that do it no harm. Its servers end with the process.
pub(crate) static CLUSTER: LazyLock<Cluster> = LazyLock::new(Cluster::start);

pub(crate) fn job() -> JobId {
    JobId { name: "job".into(), generation: 7 }
}

pub(crate) fn started() -> (Server, Redis) {
    let server = Server::start();
    let redis = Redis::new(&server.url()).unwrap();
    (server, redis)
}

/// A field of `INFO`.
pub(crate) fn info(server: &Server, field: &str) -> String {
    let info: String = server.query(&["INFO", "all"]);
    info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().to_owned()
}

#[track_caller]
pub(crate) fn assert_error<T>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let Err(error) = result else { panic!("expected an error with {parts:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error}");
}

/// Repeats a call for as long as it is unavailable, as a job does.
pub(crate) async fn persist<T>(mut call: impl AsyncFnMut() -> Result<T>) -> T {
    let trying = async {
        loop {
            match call().await {
                Err(error) if error.kind() == ErrorKind::Unavailable => {}
                result => return result.unwrap(),
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, trying).await.expect("it stayed unavailable")
}

/// Makes and takes [`TASK`].
pub(crate) async fn owned(store: &RedisStore) -> Lease {
    let lease = Lease { job: job(), task: TASK, token: Token(1) };
    persist(async || store.create_task(&lease.job, TASK).await).await;
    assert!(persist(async || store.acquire(&lease, LONG).await).await);
    lease
}

fn name(number: usize) -> String {
    format!("blob-{number}")
}

/// A commit with output and a dead letter, that adds and removes numbered blobs.
pub(crate) fn commit(epoch: u64, added: ops::Range<usize>, removed: ops::Range<usize>) -> Commit {
    Commit {
        epoch,
        progress: format!("progress {epoch}").into(),
        added: added.map(|number| Blob { name: name(number), bytes: epoch.to_string().into() }).collect(),
        removed: removed.map(name).collect(),
        output: vec![format!("output {epoch}").into()],
        dead_letters: vec!["{}".into()],
        ..Commit::default()
    }
}

/// The names of the blobs of [`TASK`].
pub(crate) async fn blobs(store: &RedisStore) -> Vec<String> {
    persist(async || store.list_blobs(&job(), TASK).await).await.1
}

/// The epoch of [`TASK`], and the numbers of its outbox entries, blobs and dead letters.
pub(crate) async fn sizes(store: &RedisStore) -> [usize; 4] {
    let head = persist(async || store.head(&job(), TASK).await).await;
    let dead_letters = store.dead_letters(&job(), TASK, Default::default()).await.unwrap().len();
    [head.epoch as usize, head.outbox as usize, blobs(store).await.len(), dead_letters]
}

pub(crate) fn marker(epoch: u64) -> Marker {
    Marker { epoch, nonce: 9 * epoch as u32 }
}

pub(crate) fn batch(epoch: u64) -> Batch {
    let producer = TaskId { stage: 0, index: 0 };
    let payload = format!("batch {epoch}").into();
    Batch { producer, previous: marker(epoch - 1), marker: marker(epoch), payload }
}

pub(crate) fn delivery<S: Sink>(sink: &S, epoch: u64, records: &[S::Item]) -> Delivery {
    let encode = |record| {
        let mut out = Vec::new();
        sink.encode(record, &mut out).unwrap();
        out
    };
    let mut delivery = Delivery::new(job(), TASK, marker(epoch), records.iter().map(encode).collect());
    delivery.previous = marker(epoch - 1);
    delivery
}

pub(crate) fn opening() -> Opening {
    Opening::new(job(), TASK, 0, 0)
}

/// Adds an entry for each number `N`, with the id `N-0` and the payload `N`.
pub(crate) async fn add(redis: &Redis, key: &str, numbers: impl IntoIterator<Item = u64>) {
    let add = |number| Command::new("XADD").key(key).arg((format!("{number}-0"), "data", number));
    let commands: Vec<_> = numbers.into_iter().map(add).collect();
    redis.client().await.unwrap().pipeline::<()>(commands).await.unwrap();
}

/// The fields of each entry of a stream, as names and values in turn.
pub(crate) async fn entries(redis: &Redis, key: &str) -> Vec<Vec<String>> {
    let range = Command::new("XRANGE").key(key).arg(("-", "+")).safe_to_repeat();
    let entries: Vec<(String, Vec<String>)> = redis.client().await.unwrap().call(range).await.unwrap();
    entries.into_iter().map(|(_, fields)| fields).collect()
}

pub(crate) async fn payloads(redis: &Redis, key: &str) -> Vec<String> {
    entries(redis, key).await.into_iter().map(|mut fields| fields.remove(1)).collect()
}

/// A source that is being read, and its position after the last batch.
pub(crate) struct Reading<S: Source> {
    reader: S::Reader,
    pub(crate) position: Option<StreamPosition>,
}

impl<S: Source<Position = StreamPosition, Item: Debug>> Reading<S> {
    pub(crate) async fn open(source: &S, position: Option<StreamPosition>, extent: Extent) -> Result<Self> {
        let name = source.splits().await?.remove(0);
        // Positions are stored between runs.
        let position = serde_json::from_value(serde_json::to_value(position).unwrap()).unwrap();
        let reader = source.open(Split::new(job(), name, Clone::clone(&position), extent)).await?;
        Ok(Self { reader, position })
    }

    pub(crate) async fn from(source: &S, position: Option<StreamPosition>) -> Self {
        Self::open(source, position, Extent::All).await.unwrap()
    }

    pub(crate) async fn batch(&mut self, limit: usize) -> Result<source::Batch<S::Item, StreamPosition>> {
        let batch = tokio::time::timeout(PATIENCE, self.reader.read(limit)).await.expect("no batch came")?;
        assert!(batch.records.len() + batch.unreadable.len() <= limit);
        self.position = Some(batch.position.clone());
        Ok(batch)
    }

    /// Reads until nothing more is ready.
    pub(crate) async fn rest(&mut self) -> Result<Vec<S::Item>> {
        self.at_least(0).await
    }

    /// Reads until it has `count` records and nothing more is ready.
    pub(crate) async fn at_least(&mut self, count: usize) -> Result<Vec<S::Item>> {
        let mut records = Vec::new();
        loop {
            let batch = self.batch(100).await?;
            records.extend(batch.records);
            if batch.flow != Flow::Behind && records.len() >= count {
                return Ok(records);
            }
        }
    }
}

/// What is logged on this thread while the guard lives.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub(crate) fn capture() -> (Self, tracing::subscriber::DefaultGuard) {
        let log = Self::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
        (log, tracing::subscriber::set_default(subscriber))
    }

    pub(crate) fn count(&self, text: &str) -> usize {
        String::from_utf8_lossy(&self.0.lock().unwrap()).matches(text).count()
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

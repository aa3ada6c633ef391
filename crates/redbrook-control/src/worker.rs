use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use redbrook_core::store::{IntoStore, Store};
use redbrook_core::{Error, ErrorKind, Mask, Result, Timestamp};
use redbrook_flow::{Job, MemoryBudget};
use redbrook_job::Context;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use wildmatch::WildMatch;

use crate::deployment::{BELLS, Deployment, SUFFIX};
use crate::host::Host;
use crate::report::WORKERS;
use crate::supervisor::Supervisor;
use crate::{Secrets, WorkerReport};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const READ_ALL_EVERY: Duration = Duration::from_secs(15);
const PARTING: Duration = Duration::from_secs(2);

/// Runs every job that is submitted to a store, together with the store's other workers, and starts again any that fails.
///
/// A job file may use no environment variable and no file, until they are allowed.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    store: Arc<dyn Store>,
    host: Host,
    monitor: WorkerMonitor,
}

/// Shows how a [`Worker`] stands, from the same process.
#[derive(Clone, Debug, Default)]
pub struct WorkerMonitor(Arc<Mutex<WorkerReport>>);

impl WorkerMonitor {
    /// How it stands now.
    pub fn get(&self) -> WorkerReport {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, WorkerReport> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What a worker's supervisors share.
pub(crate) struct Shared {
    pub store: Arc<dyn Store>,
    pub host: Host,
    pub name: String,
    monitor: WorkerMonitor,
    pub stop: CancellationToken,
}

impl Shared {
    pub(crate) fn report(&self) -> MutexGuard<'_, WorkerReport> {
        self.monitor.lock()
    }
}

impl Worker {
    /// A worker for the jobs in `store`.
    pub fn new(store: impl IntoStore) -> Self {
        let host = Host {
            name: gethostname::gethostname().to_string_lossy().into_owned(),
            lease: Duration::from_secs(10),
            memory: MemoryBudget::default(),
            context: Context::new(),
            folder: PathBuf::new(),
            allowed_folders: Vec::new(),
            allowed_variables: Vec::new(),
            secrets: Secrets::default(),
            programs: BTreeMap::new(),
            mask: Mask::default(),
        };
        Self { store: store.into_store(), host, monitor: WorkerMonitor::default() }
    }

    /// What job files are built with, such as the server of a `stream` that has no `url`.
    pub fn context(mut self, context: Context) -> Self {
        self.host.context = context;
        self
    }

    /// Registers a job written in Rust, to be submitted as [`Definition::Program`](crate::Definition::Program). `build` is
    /// given an empty job of the submitted name, each time that it starts. Workers that lack a program leave it to others.
    pub fn program(
        mut self,
        name: impl Into<String>,
        build: impl Fn(Job) -> Result<Job> + Send + Sync + 'static,
    ) -> Self {
        self.host.programs.insert(name.into(), Box::new(build));
        self
    }

    /// Where a job file's relative paths start. The default is the current folder.
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.host.folder = folder.into();
        self
    }

    /// Lets job files read and write files in this folder and below it.
    pub fn allow_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.host.allowed_folders.push(folder.into());
        self
    }

    /// Lets job files read the environment variables that match `pattern`, in which `*` is any text.
    pub fn allow_env(mut self, pattern: &str) -> Self {
        self.host.allowed_variables.push(WildMatch::new(pattern));
        self
    }

    /// Where secrets come from. They are read each time that a job starts.
    pub fn secrets(mut self, secrets: Secrets) -> Self {
        self.host.secrets = secrets;
        self
    }

    /// The [lease](Job::lease) of its jobs, and how long it may be silent before another takes over a change from it.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.host.lease = lease;
        self
    }

    /// The [budget](Job::memory) that all of its jobs share.
    pub fn memory(mut self, budget: impl Into<MemoryBudget>) -> Self {
        self.host.memory = budget.into();
        self
    }

    /// What this machine is [called](Job::host).
    pub fn host(mut self, host: impl Into<String>) -> Self {
        self.host.name = host.into();
        self
    }

    /// The secrets that it has read, now and later, to keep out of your logs. It keeps them out of all that it stores.
    pub fn mask(&self) -> &Mask {
        &self.host.mask
    }

    /// A way to see how it stands while it runs.
    pub fn monitor(&self) -> WorkerMonitor {
        self.monitor.clone()
    }

    /// Runs until `stop` is ready, and then stops its jobs cleanly. An outage of the store is waited out.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { store, host, monitor } = self;
        host.check()?;
        let name = format!("{}/{}-{:04x}", host.name, std::process::id(), fastrand::u16(..));
        let (release, programs) = (env!("CARGO_PKG_VERSION").into(), host.programs.keys().cloned().collect());
        *monitor.lock() = WorkerReport {
            name: name.clone(),
            release,
            since: Timestamp::now(),
            programs,
            jobs: BTreeMap::new(),
        };
        let shared = Arc::new(Shared { store, host, name, monitor, stop: CancellationToken::new() });
        let mut following = Following {
            shared: &shared,
            jobs: BTreeMap::new(),
            supervisors: JoinSet::new(),
            read_all_at: None,
        };
        let outcome = tokio::select! {
            biased;
            () = stop => Ok(()),
            error = following.forever() => Err(error),
        };
        shared.stop.cancel();
        while following.supervisors.join_next().await.is_some() {}
        // If this fails, the notice runs out by itself.
        drop(
            timeout(PARTING, shared.store.put_report(WORKERS, &shared.name, Bytes::new(), Duration::ZERO))
                .await,
        );
        outcome
    }
}

/// Keeps a supervisor for each deployment, and tells it of each change.
struct Following<'a> {
    shared: &'a Arc<Shared>,
    /// For each job, the bell that was last heard, and the way to its supervisor while it has one.
    jobs: BTreeMap<String, (Option<Bytes>, Option<watch::Sender<Deployment>>)>,
    supervisors: JoinSet<()>,
    read_all_at: Option<Instant>,
}

impl Following<'_> {
    async fn forever(&mut self) -> Error {
        let (shared, mut is_out) = (self.shared, false);
        // Reading many deployments must not make the worker look dead.
        let announcing = async {
            loop {
                let notice = serde_json::to_vec(&*shared.report()).map_err(Error::failed);
                match async {
                    shared.store.put_report(WORKERS, &shared.name, notice?.into(), shared.host.lease).await
                }
                .await
                {
                    Err(error) if error.kind() != ErrorKind::Unavailable => return error,
                    _ => sleep(LOOK_EVERY.min(shared.host.lease / 4)).await,
                }
            }
        };
        let looking = async {
            loop {
                match self.look().await {
                    Ok(()) => is_out = false,
                    Err(error) if error.kind() != ErrorKind::Unavailable => return error,
                    Err(_) if is_out => {}
                    Err(error) => {
                        tracing::warn!("the worker waits for its store: {error}");
                        (is_out, self.read_all_at) = (true, None);
                    }
                }
                sleep(LOOK_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            error = announcing => error,
            error = looking => error,
        }
    }

    async fn look(&mut self) -> Result<()> {
        while let Some(ended) = self.supervisors.try_join_next() {
            ended.map_err(|panic| Error::failed(format!("a job's program has failed: {panic}")))?;
        }
        let store = &*self.shared.store;
        let bells: BTreeMap<_, _> = store.reports(BELLS).await?.into_iter().collect();
        let is_news = |(job, bell): &(&String, &Bytes)| {
            self.jobs.get(*job).is_none_or(|(heard, _)| heard.as_ref() != Some(bell))
        };
        let mut to_read: BTreeSet<_> = bells.iter().filter(is_news).map(|(job, _)| job.clone()).collect();
        let reads_all = self.read_all_at.is_none_or(|at| at.elapsed() > READ_ALL_EVERY);
        if reads_all {
            to_read.extend(
                store.names().await?.iter().filter_map(|name| Some(name.strip_suffix(SUFFIX)?.to_owned())),
            );
            to_read.extend(self.jobs.keys().cloned());
        }
        for job in to_read {
            match Deployment::read(store, &job).await {
                Ok(deployment) => self.tell(&job, deployment),
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                Err(error) => tracing::warn!("this worker cannot follow job {job}: {error}"),
            }
            self.jobs.entry(job.clone()).or_default().0 = bells.get(&job).cloned();
        }
        self.jobs.retain(|_, (bell, supervisor)| bell.is_some() || supervisor.is_some());
        self.read_all_at = if reads_all { Some(Instant::now()) } else { self.read_all_at };
        Ok(())
    }

    fn tell(&mut self, job: &str, deployment: Deployment) {
        let (_, supervisor) = self.jobs.entry(job.into()).or_default();
        match (&supervisor, deployment.wanted) {
            // A supervisor ends when it can hear no more.
            (_, None) if deployment.order.is_none() => *supervisor = None,
            (Some(supervisor), _) => drop(supervisor.send_replace(deployment)),
            (None, _) => {
                let (sender, deployment) = watch::channel(deployment);
                self.supervisors
                    .spawn(Supervisor { shared: Arc::clone(self.shared), job: job.into(), deployment }.run());
                *supervisor = Some(sender);
            }
        }
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("store", &self.store.name()).finish_non_exhaustive()
    }
}

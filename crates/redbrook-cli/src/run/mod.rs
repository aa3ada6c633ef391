//! `redbrook run`.

mod home;
pub(crate) mod progress;
pub(crate) mod signals;
pub(crate) mod summary;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use clap::Args;
use redbrook::job::control::ControlPlane;
use redbrook::job::{Context, JobFile, parse_duration};
use redbrook::source::Extent;
use redbrook::{DeadLetter, Job, JobHandle, StoreLocation, Summary};

use self::home::Home;
use self::progress::Progress;
use self::signals::Signals;
use self::summary::{Keeper, Report};
use crate::exit::{Failure, Status};
use crate::store::{self, RedisFlags, WriteFlags};
use crate::{memory, output, probes, terminal};

const DEAD_LETTERS_SHOWN: u64 = 20;

#[derive(Args)]
pub(crate) struct Arguments {
    /// The job file
    #[arg(value_name = "JOB.yaml")]
    job: PathBuf,
    /// Where the job keeps its state: memory, a folder, or a redis://, rediss:// or valkey:// URL [default: memory or,
    /// if a source gives up its input, the folder NAME.redbrook beside the job file]
    #[arg(long, value_name = "X", env = "REDBROOK_STORE", hide_env_values = true)]
    store: Option<String>,
    /// Treat the sources as ending where they end now, close every window, and exit. The job is then complete, but in
    /// its default folder it reads on at the next run
    #[arg(long, conflicts_with = "catch_up")]
    drain: bool,
    /// Exit when all input so far is processed and delivered. Windows stay open for the next run
    #[arg(long)]
    catch_up: bool,
    /// How long a silent worker keeps its tasks [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lease: Option<Duration>,
    /// The longest that a busy task goes between commits [default: 100ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    commit_interval: Option<Duration>,
    #[command(flatten)]
    memory: memory::Flag,
    /// Discard the job's state, and start from the beginning
    #[arg(long)]
    reset: bool,
    /// Carry the state of an edited job over, by step id. Workers that run the old job hand over and exit
    #[arg(long, conflicts_with = "reset")]
    upgrade: bool,
    /// Start from this savepoint in the store, in place of the job's state
    #[arg(long, value_name = "NAME", conflicts_with = "reset")]
    restore: Option<String>,
    /// Start from this exported savepoint, in place of the job's state
    #[arg(long, value_name = "FILE", conflicts_with_all = ["reset", "restore"])]
    restore_file: Option<PathBuf>,
    /// Print the summary as JSON, on the last line of standard error
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    probes: probes::Flags,
    /// This machine's name. Tasks with local files run only on the host where the job first ran [default: the host name]
    #[arg(long, value_name = "NAME", help_heading = "Redis")]
    host: Option<String>,
    #[command(flatten)]
    redis: RedisFlags,
    #[command(flatten)]
    writes: WriteFlags,
}

pub(crate) async fn execute(arguments: Arguments) -> Result<Status, Failure> {
    let mut signals =
        Signals::listen().map_err(|error| Failure::failed(format!("cannot listen for signals: {error}")))?;
    let started = Instant::now();
    let flags = arguments.redis.clone().with(arguments.writes.clone());
    let named = arguments.store.as_ref().map(|store| store::locate(store, &flags)).transpose()?;
    let file = JobFile::load(&arguments.job)?;
    terminal::hide_secrets_of(file.mask());
    let probes = arguments.probes.bind().await?;
    let job = build(&file, named.as_ref().unwrap_or(&StoreLocation::Memory), &flags)?;
    let home = Home::of(&arguments.job, file.name(), &job.check()?);
    let location = match (named, &home) {
        (Some(named), _) => named,
        (None, Some(home)) => home.prepare()?,
        (None, None) => StoreLocation::Memory,
    };
    let job = arguments.configure(job, &location)?.read_on(home.is_some_and(|home| home.is(&location)));

    let keeper = Keeper::new(&location, job.has_rejects_sink());
    let outline = job.check()?;
    for path in &outline.paths {
        let limit = if matches!(location, StoreLocation::Memory) { ", while this process lives" } else { "" };
        terminal::say_line(format_args!("guarantee: {path}{limit}"));
    }
    let progress = Progress::new(&outline);
    let handle = tokio::select! {
        handle = async {
            if matches!(location, StoreLocation::Memory) {
                crate::cdc::refuse_to_share_a_slot(&file, arguments.reset).await?;
            }
            let store = location.open().await?;
            let control = ControlPlane::new(store.clone());
            if control.is_with_workers(file.name()).await? {
                let name = file.name();
                let fix = format!("change it with `redbrook job upgrade`, or first `redbrook job stop {name}`");
                return Err(Failure::failed(format!("job {name} is submitted, so workers run it; {fix}")));
            }
            Ok(control.warning_of_slots(file.name(), job.start(store)).await?)
        } => handle?,
        () = signals.next() => return Err(Failure::failed("stopped before the job had started")),
    };
    let (name, watched) = (file.name().to_owned(), handle.clone());
    let _probes = probes.serve(store::client_of(&location).await?, move |metrics| {
        let status = watched.status();
        metrics.job(&name, &status, status.run);
        status.waiting
    });
    let summary = tokio::select! {
        summary = wait(&handle, &mut signals) => summary?,
        never = progress.show(&handle) => match never {},
    };

    let report = Report::new(file.name(), &summary, started.elapsed(), keeper);
    output::summary(&report, arguments.json)?;
    if summary.has_undelivered && matches!(location, StoreLocation::Memory) {
        return Err(Failure::failed(format!(
            "job {} stopped with results undelivered, and the memory store cannot keep them; give --store a folder, and \
             the next run delivers what a stop leaves",
            file.name()
        )));
    }
    Ok(report.status())
}

fn build(file: &JobFile, location: &StoreLocation, flags: &RedisFlags) -> Result<Job, Failure> {
    let names_a_server = Arc::new(AtomicBool::new(false));
    let context = Context::new().redis_settings({
        let (flags, names_a_server) = (flags.clone(), Arc::clone(&names_a_server));
        move |redis| {
            names_a_server.store(true, Ordering::Relaxed);
            flags.apply(redis)
        }
    });
    if let StoreLocation::Redis(redis) = location {
        return Ok(file.build(&context.redis(redis.clone()))?);
    }
    let job = file.build(&context)?;
    if !names_a_server.load(Ordering::Relaxed) {
        flags.refuse_any()?;
    }
    Ok(job)
}

impl Arguments {
    fn configure(&self, mut job: Job, location: &StoreLocation) -> Result<Job, Failure> {
        if self.catch_up && matches!(location, StoreLocation::Memory) {
            tracing::warn!(
                "--catch-up leaves windows open, and the memory store loses them; use --store, or --drain"
            );
        }
        match (&self.host, location) {
            (Some(host), StoreLocation::Redis(_)) => job = job.host(host),
            (Some(_), _) => {
                return Err(Failure::usage(
                    "--host is for a store on Redis; leave it out, or give --store a redis:// URL",
                ));
            }
            (None, _) => {}
        }
        job = job.memory(self.memory.budget());
        if let Some(lease) = self.lease {
            job = job.lease(lease);
        }
        if let Some(interval) = self.commit_interval {
            job = job.commit_interval(interval);
        }
        if let Some(name) = &self.restore {
            job = job.restore(name);
        }
        if let Some(file) = &self.restore_file {
            job = job.restore_file(file);
        }
        let extent = match (self.drain, self.catch_up) {
            (true, _) => Extent::Drain,
            (_, true) => Extent::CatchUp,
            _ => Extent::All,
        };
        Ok(job.extent(extent).reset(self.reset).upgrade(self.upgrade).on_dead_letter(show_dead_letters()))
    }
}

/// Says the first few.
pub(crate) fn show_dead_letters() -> impl Fn(&DeadLetter) + Send + Sync {
    let seen = AtomicU64::new(0);
    move |letter: &DeadLetter| match seen.fetch_add(1, Ordering::Relaxed) {
        ..DEAD_LETTERS_SHOWN => terminal::say_line(letter),
        DEAD_LETTERS_SHOWN => {
            terminal::say(format_args!("only the first {DEAD_LETTERS_SHOWN} dead letters are shown"))
        }
        _ => {}
    }
}

/// Waits for the job to end. One signal stops it cleanly, and a second gives up on that.
async fn wait(handle: &JobHandle, signals: &mut Signals) -> Result<Summary, Failure> {
    tokio::select! {
        summary = handle.wait() => return Ok(summary?),
        () = signals.next() => terminal::say("stopping; a second signal exits at once"),
    }
    tokio::select! {
        summary = handle.stop() => Ok(summary?),
        () = signals.next() => Err(Failure::failed("stopped at once, as a crash would have")),
    }
}

//! `redbrook worker`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use redbrook::job::control::{Secrets, Worker};
use redbrook::job::{Context, parse_duration};
use redbrook::services::config::ConfigCentre;
use tokio::sync::oneshot;

use crate::exit::{Failure, Status};
use crate::services::config::keyring;
use crate::services::signals;
use crate::store::{StoreFlags, services_of};
use crate::{memory, probes, terminal};

#[derive(Args)]
pub(crate) struct Arguments {
    /// An environment variable that jobs may read, or a pattern such as 'APP_*'. It may be repeated [default: none]
    #[arg(long, value_name = "NAME")]
    allow_env: Vec<String>,
    /// A folder whose files jobs may use. It may be repeated [default: the current one, unless that is / or home]
    #[arg(long, value_name = "FOLDER")]
    allow_folder: Vec<PathBuf>,
    /// A folder with a file for each ${secret.NAME}
    #[arg(long, value_name = "FOLDER")]
    secrets: Option<PathBuf>,
    /// A file of keys for secure config entries [default: the keys in REDBROOK_CONFIG_KEYS]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// How long a silent worker keeps its tasks
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    lease: Duration,
    #[command(flatten)]
    memory: memory::Flag,
    /// This machine's name. Tasks with local files run only on the host where their job first ran [default: the host name]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    #[command(flatten)]
    probes: probes::Flags,
    #[command(flatten)]
    store: StoreFlags,
}

pub(crate) async fn execute(arguments: Arguments) -> Result<Status, Failure> {
    let Arguments { allow_env, allow_folder, secrets, key_file, lease, memory, host, probes, store: flags } =
        arguments;
    let (mut signals, probes) = (signals()?, probes.bind().await?);
    let (store, redis) = flags.open(true).await?;
    let redis_flags = flags.redis_flags();
    let mut context = Context::new().redis_settings(move |redis| redis_flags.apply(redis));
    let (mut secrets, mut client) = (secrets.into_iter().fold(Secrets::default(), Secrets::folder), None);
    if let Some(redis) = redis {
        redis.check().await?;
        let config = services_of(&redis).await?.config();
        secrets =
            secrets.config(keyring(key_file.as_deref())?.into_iter().fold(config, ConfigCentre::cipher));
        (client, context) = (Some(redis.client().await?.clone()), context.redis(redis));
    } else if key_file.is_some() {
        return Err(Failure::usage("--key-file is for the config centre, which needs a store on Redis"));
    }
    let folders = if allow_folder.is_empty() { Vec::from_iter(own_folder()) } else { allow_folder };
    let worker =
        Worker::new(store.clone()).context(context).secrets(secrets).lease(lease).memory(memory.budget());
    let worker = host.into_iter().fold(folders.into_iter().fold(worker, Worker::allow_folder), Worker::host);
    let worker = allow_env.iter().fold(worker, |worker, pattern| worker.allow_env(pattern));
    terminal::hide_secrets_of(worker.mask());

    let monitor = worker.monitor();
    let _probes = probes.serve(client, move |metrics| {
        for (name, job) in monitor.get().jobs {
            let labels = &[("name", &*name)];
            metrics.counter(
                "redbrook_worker_job_restarts_total",
                "Failures of the job here.",
                labels,
                job.restarts,
            );
            metrics.gauge(
                "redbrook_worker_job_version",
                "The version that runs here.",
                labels,
                job.version as f64,
            );
        }
        None
    });
    terminal::say(format_args!("running the jobs that are submitted to {}", store.name()));
    let (stop, stopped) = oneshot::channel::<()>();
    let stopping = async {
        signals.next().await;
        terminal::say("stopping; a second signal exits at once");
        drop(stop);
        signals.next().await;
    };
    tokio::select! {
        outcome = worker.run_until(async { drop(stopped.await) }) => Ok(outcome.map(|()| Status::Done)?),
        () = stopping => Err(Failure::failed("stopped at once, as a crash would have")),
    }
}

/// A service manager starts a process in one of those two, which hold far more than any job should read.
fn own_folder() -> Option<PathBuf> {
    let here = std::env::current_dir().ok()?;
    (here.parent().is_some() && !std::env::home_dir().is_some_and(|home| home.starts_with(&here)))
        .then_some(here)
}

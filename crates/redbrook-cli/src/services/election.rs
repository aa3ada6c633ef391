//! `redbrook election`.

use std::ffi::OsString;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use clap::{Args, Subcommand};
use redbrook::services::election::{Leader, Leadership};
use tokio::process::{self, Child};

use super::{Connection, duration, signals, until_stopped};
use crate::exit::{Failure, Status};
use crate::run::signals::Signals;
use crate::{output, terminal};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Wait to be the leader, and then run a program. It is killed if the leadership is lost
    Run(Run),
    /// Print the leader and its fencing token
    Leader {
        /// The election's name
        name: String,
        /// Then print each change, until stopped
        #[arg(long)]
        watch: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(Args)]
pub(crate) struct Run {
    /// The election's name
    name: String,
    /// The program and its arguments. It gets the fencing token in REDBROOK_FENCING_TOKEN
    #[arg(last = true, required = true)]
    program: Vec<OsString>,
    /// The name that others see [default: the host name and the process id]
    #[arg(long, value_name = "NAME")]
    candidate: Option<String>,
    /// How long a silent leader keeps the post
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10s")]
    lease: Duration,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn execute(command: Command) -> Result<Status, Failure> {
    match command {
        Command::Run(arguments) => run(arguments).await?,
        Command::Leader { name, watch: false, json, connection } => {
            let leader = connection.open().await?.election(&name).leader().await?;
            show(Some(leader.ok_or_else(|| Failure::failed(format!("{name} has no leader")))?), json)?;
        }
        Command::Leader { name, watch: true, json, connection } => {
            let mut observer = connection.open().await?.election(&name).observe();
            until_stopped(async {
                loop {
                    show(observer.next().await?, json)?;
                }
            })
            .await?;
        }
    }
    Ok(Status::Done)
}

fn show(leader: Option<Leader>, json: bool) -> Result<(), Failure> {
    output::print(&match leader {
        _ if json => output::json(&leader)?,
        Some(Leader { candidate, token, .. }) => format!("{candidate}\t{token}"),
        None => "-".into(),
    })
}

async fn run(Run { name, program, candidate, lease, connection }: Run) -> Result<(), Failure> {
    let election = connection.open().await?.election(&name).lease(lease);
    let candidate = candidate
        .unwrap_or_else(|| format!("{}/{}", gethostname::gethostname().display(), std::process::id()));
    // Without this process the program would go on beside the next leader.
    let signals = signals()?.with_the_terminals();
    let mut signals =
        signals.map_err(|error| Failure::failed(format!("cannot listen for signals: {error}")))?;
    terminal::say_line(format_args!("standing for {name} as {candidate}"));
    let leadership = tokio::select! {
        leadership = election.campaign(&candidate) => leadership?,
        () = signals.next() => return Ok(()),
    };
    terminal::say_line(format_args!("leading {name}, with the token {}", leadership.token()));
    let outcome = supervise(&program, &leadership, &mut signals).await;
    if leadership.is_held() {
        // A failure has been shown as a warning, and only delays the next leader.
        drop(tokio::time::timeout(lease, leadership.resign()).await);
    }
    outcome
}

/// The first signal asks the program to end, and the post is held until it has. The second kills it.
async fn supervise(
    program: &[OsString],
    leadership: &Leadership,
    signals: &mut Signals,
) -> Result<(), Failure> {
    let name = program[0].display();
    let failure = |error: io::Error| Failure::failed(format!("cannot run {name}: {error}"));
    let mut command = process::Command::new(&program[0]);
    command
        .args(&program[1..])
        .env("REDBROOK_FENCING_TOKEN", leadership.token().to_string())
        .stdin(Stdio::null());
    #[cfg(unix)]
    command.process_group(0);
    let mut child = command.kill_on_drop(true).spawn().map_err(failure)?;
    let group = child.id();
    let mut is_stopping = false;
    let reason = loop {
        tokio::select! {
            status = child.wait() => {
                let status = status.map_err(failure)?;
                // What it has left running would overlap with the next leader.
                end(&mut child, group, true).map_err(failure)?;
                let is_fine = status.success() || is_stopping;
                return if is_fine { Ok(()) } else { Err(Failure::failed(format!("{name} ended with {status}"))) };
            }
            loss = leadership.lost() => break loss.to_string(),
            () = signals.next() => {
                if std::mem::replace(&mut is_stopping, true) {
                    break "stopped at once".into();
                }
                end(&mut child, group, false).map_err(failure)?;
            }
        }
    };
    end(&mut child, group, true).map_err(failure)?;
    child.wait().await.map_err(failure)?;
    Err(Failure::failed(format!("{reason}; {name} was killed")))
}

/// Signals the program and whatever it has started.
#[cfg(unix)]
fn end(_child: &mut Child, group: Option<u32>, at_once: bool) -> io::Result<()> {
    use rustix::process::{Pid, Signal, kill_process_group};
    let Some(group) = group.and_then(|id| Pid::from_raw(id.cast_signed())) else { return Ok(()) };
    match kill_process_group(group, if at_once { Signal::KILL } else { Signal::TERM }) {
        Err(rustix::io::Errno::SRCH) => Ok(()),
        outcome => Ok(outcome?),
    }
}

#[cfg(not(unix))]
fn end(child: &mut Child, _group: Option<u32>, _at_once: bool) -> io::Result<()> {
    if child.id().is_some() { child.start_kill() } else { Ok(()) }
}

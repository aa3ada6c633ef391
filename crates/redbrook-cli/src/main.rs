//! The `redbrook` command. Results go to standard output, and everything else to standard error.

mod allocator;
mod cdc;
mod check;
mod console;
mod demo;
mod doctor;
mod exit;
mod job;
mod logs;
mod memory;
mod new;
mod output;
mod probes;
mod queue;
mod report;
mod run;
mod savepoint;
mod services;
mod sql;
mod store;
mod supervisor;
mod terminal;
mod test;
mod worker;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::exit::{Failure, Status};

/// Exactly-once stream jobs on Redis or Valkey, or with no server at all.
#[derive(Parser)]
#[command(name = "redbrook", version, after_help = exit::HELP)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logs: logs::Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Run a job, until its sources end or it is stopped
    Run(run::Arguments),
    /// Query files and streams with SQL, once or as they grow
    Sql(sql::Arguments),
    /// Validate a job file without connecting to anything, and show its plan
    Check(check::Arguments),
    /// Write a first job file, for your own file or stream if you name one
    New(new::Arguments),
    /// Run the tests in job files
    Test(test::Arguments),
    /// Print the JSON Schema of job files
    Schema,
    /// Run a made-up shop, a job on its orders, and the console, with no server
    Demo(demo::Arguments),
    /// Submit, change and look at the jobs in a store
    #[command(subcommand)]
    Job(Box<job::Command>),
    /// Run whatever jobs are submitted to a store
    Worker(worker::Arguments),
    /// Serve the web console, its JSON API and /metrics
    Console(console::Arguments),
    /// Check that a Redis or Valkey deployment is fit for jobs and consumers
    Doctor(doctor::Arguments),
    /// Take, list and delete copies of a job's state. `run --restore` goes back to one
    #[command(subcommand)]
    Savepoint(savepoint::Command),
    /// Look at and drop what a job's change sources keep in their databases
    #[command(subcommand)]
    Cdc(cdc::Command),
    /// Send and consume messages, and look after topics and groups
    #[command(subcommand)]
    Queue(Box<queue::Command>),
    /// Register, find and check the instances of services
    #[command(subcommand)]
    Registry(services::registry::Command),
    /// Run a program on one machine at a time
    #[command(subcommand)]
    Election(services::election::Command),
    /// Keep settings and secrets, with versions
    #[command(subcommand)]
    Config(services::config::Command),
    /// Take permits from a shared rate limit
    #[command(subcommand)]
    Limit(services::limit::Command),
    /// Let each id through once
    #[command(subcommand)]
    Dedupe(services::dedupe::Command),
    /// Count, rank and measure over the recent past
    #[command(subcommand)]
    Rolling(services::rolling::Command),
    /// Copy, restore and clear shared values, maps, lists and sets
    #[command(subcommand)]
    State(services::state::Command),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    async fn execute(self) -> Result<Status, Failure> {
        match self {
            Self::Run(arguments) => run::execute(arguments).await,
            Self::Sql(arguments) => sql::execute(arguments).await,
            Self::Check(arguments) => check::execute(&arguments),
            Self::Savepoint(command) => savepoint::execute(command).await,
            Self::Cdc(command) => cdc::execute(command).await,
            Self::Queue(command) => queue::execute(*command).await,
            Self::Registry(command) => services::registry::execute(command).await,
            Self::Election(command) => services::election::execute(command).await,
            Self::Config(command) => services::config::execute(command).await,
            Self::Limit(command) => services::limit::execute(command).await,
            Self::Dedupe(command) => services::dedupe::execute(command).await,
            Self::Rolling(command) => services::rolling::execute(command).await,
            Self::State(command) => services::state::execute(command).await,
            Self::New(arguments) => new::execute(arguments).await,
            Self::Test(arguments) => test::execute(&arguments),
            Self::Schema => {
                output::print(&format!("{:#}", redbrook::job::JobFile::schema())).map(|()| Status::Done)
            }
            Self::Demo(arguments) => demo::execute(arguments).await,
            Self::Job(command) => job::execute(*command).await,
            Self::Worker(arguments) => worker::execute(arguments).await,
            Self::Console(arguments) => console::execute(arguments).await,
            Self::Doctor(arguments) => doctor::execute(arguments).await,
            Self::Completions { shell } => {
                // Written straight to a closed pipe, it would panic.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut CommandLine::command(), "redbrook", &mut script);
                output::write(&script).map(|()| Status::Done)
            }
        }
    }
}

fn main() -> ExitCode {
    allocator::give_memory_back_soon();
    if let Some(code) = supervisor::serve_if_asked() {
        return code;
    }
    let outcome = match CommandLine::try_parse() {
        Ok(command) => execute(command),
        Err(mistake) if mistake.use_stderr() => {
            terminal::say(mistake.to_string().trim_end());
            Ok(Status::Usage)
        }
        Err(help) => help.print().map(|()| Status::Done).map_err(output::failure),
    };
    outcome.unwrap_or_else(Failure::report).into()
}

fn execute(CommandLine { command, logs }: CommandLine) -> Result<Status, Failure> {
    logs.show();
    let runtime =
        tokio::runtime::Runtime::new().map_err(|error| Failure::failed(format!("cannot start: {error}")))?;
    let outcome = runtime.block_on(command.execute());
    // A write to a pipe that nobody empties must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

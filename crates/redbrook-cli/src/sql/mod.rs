//! `redbrook sql`.

mod live;
mod print;
mod prompt;
mod statements;
mod table;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use indicatif::HumanCount;
use redbrook::job::{Context, JobFile, Query, ResultSet, RunningQuery};
use redbrook::mask::hide_credentials;
use redbrook::{Counts, StoreLocation};

use self::print::{Format, Printer};
use self::statements::Statements;
use crate::exit::{Failure, Status};
use crate::run::progress::Progress;
use crate::run::signals::Signals;
use crate::{memory, new, run, terminal};

#[derive(Args)]
pub(crate) struct Arguments {
    /// The query. A path or a pattern in single quotes is a file [default: a prompt, or the queries on standard input]
    #[arg(value_name = "QUERY")]
    query: Option<String>,
    /// A job file whose sources and views are tables
    #[arg(long, value_name = "JOB.yaml")]
    job: Option<PathBuf>,
    /// The server whose streams are tables: a redis://, rediss:// or valkey:// URL. Nothing is written to it
    #[arg(long, value_name = "URL", env = "REDBROOK_STORE", hide_env_values = true)]
    store: Option<String>,
    /// Keep the result up to date as files and streams grow, until stopped
    #[arg(long)]
    follow: bool,
    /// How rows are printed [default: table on a terminal, and otherwise jsonl]
    #[arg(long, value_name = "FORMAT")]
    format: Option<Format>,
    /// Write the query as a job file, which must not exist, and do not run it
    #[arg(long, value_name = "JOB.yaml", requires = "query", conflicts_with = "format")]
    save: Option<PathBuf>,
    #[command(flatten)]
    memory: memory::Flag,
}

/// What the queries of one command share.
struct Session {
    arguments: Arguments,
    job_file: Option<Arc<JobFile>>,
    context: Context,
}

/// How a query came to its end.
enum Ending {
    Finished(Status),
    /// By a signal.
    Stopped,
}

pub(crate) async fn execute(arguments: Arguments) -> Result<Status, Failure> {
    let session = Session::new(arguments)?;
    match (&session.arguments.query, &session.arguments.save) {
        (Some(sql), Some(path)) => session.save(sql, path).await,
        (Some(sql), None) => session.run_all(Statements::of(sql)?).await,
        (None, _) if io::stdin().is_terminal() => prompt::converse(&session).await,
        (None, _) => session.run_all(Statements::on_standard_input()).await,
    }
}

impl Session {
    fn new(arguments: Arguments) -> Result<Self, Failure> {
        let job_file = arguments.job.as_ref().map(JobFile::load).transpose()?.map(Arc::new);
        job_file.iter().for_each(|file| terminal::hide_secrets_of(file.mask()));
        let store = arguments.store.as_deref().map(str::parse::<StoreLocation>).transpose();
        let context = match store.map_err(|error| error.at("--store"))? {
            Some(StoreLocation::Redis(redis)) => Context::new().redis(redis),
            // The variable may well name a folder, for other commands. It has no streams.
            _ => Context::new(),
        };
        Ok(Self { arguments, job_file, context })
    }

    fn query(&self, sql: &str) -> Query {
        let query = Query::new(sql).context(self.context.clone()).memory(self.arguments.memory.budget());
        self.job_file.clone().into_iter().fold(query, Query::job_file)
    }

    async fn save(&self, sql: &str, path: &Path) -> Result<Status, Failure> {
        let server = self.arguments.store.as_deref().filter(|store| store.contains("://"));
        let url = server.filter(|url| hide_credentials(url) == *url);
        let text = self.query(sql).into_job_file(path, self.arguments.follow, url).await?;
        let may_need_store = server.is_some() && (url.is_none() || self.job_file.is_some());
        new::write_job_file(path, &text, may_need_store)
    }

    /// Runs queries in turn, until one fails or is stopped.
    async fn run_all(&self, mut statements: Statements) -> Result<Status, Failure> {
        let (mut signals, mut status) = (Signals::listen().map_err(cannot_listen)?, Status::Done);
        loop {
            let sql = tokio::select! {
                sql = statements.next() => sql?,
                () = signals.next() => return Err(Failure::failed("stopped before the end of the queries")),
            };
            let Some(sql) = sql else { return Ok(status) };
            match self.run(&sql, &mut signals).await? {
                Ending::Finished(Status::Done) => {}
                Ending::Finished(other) => status = other,
                Ending::Stopped if self.arguments.follow => return Ok(Status::Done),
                Ending::Stopped => return Err(Failure::failed("stopped before the result was complete")),
            }
        }
    }

    async fn run(&self, sql: &str, signals: &mut Signals) -> Result<Ending, Failure> {
        let (follows, format) =
            (self.arguments.follow, self.arguments.format.unwrap_or_else(Format::of_output));
        let query = self.query(sql).on_dead_letter(run::show_dead_letters());
        let query = query.change_events(follows && format != Format::Table);
        let mut query = tokio::select! {
            query = async { if follows { query.follow().await } else { query.start().await } } => query?,
            () = signals.next() => return Ok(Ending::Stopped),
        };
        let mut printer = Printer::new(format, query.columns());
        let shown = tokio::select! {
            shown = show(&mut query, &mut printer, follows) => Some(shown),
            () = signals.next() => None,
        };
        printer.close_table();
        let summary = query.stop().await;
        let is_complete = shown.transpose()?.is_some();
        let Counts { read, late, rejected, .. } = summary?.run;
        if late + rejected > 0 {
            let [read, late, rejected] = [read, late, rejected].map(HumanCount);
            terminal::say(format_args!(
                "{read} read, {late} late, {rejected} rejected; the result leaves those out. To set types and times \
                 yourself, --save the query and edit the file"
            ));
        }
        let status = if rejected > 0 { Status::Rejected } else { Status::Done };
        Ok(if is_complete { Ending::Finished(status) } else { Ending::Stopped })
    }
}

async fn show(query: &mut RunningQuery, printer: &mut Printer, follows: bool) -> Result<(), Failure> {
    if !query.needs_result_set() {
        while let Some(changes) = query.next().await? {
            printer.print(changes.iter().map(|change| &change.row)).await?;
        }
    } else if follows {
        printer.print(live::follow(query).await?.iter()).await?;
    } else {
        printer.print(collect(query).await?.iter()).await?;
    }
    printer.finish().await
}

async fn collect(query: &mut RunningQuery) -> Result<ResultSet, Failure> {
    let job = query.job().clone();
    let collecting = async {
        let mut result = ResultSet::new();
        while let Some(changes) = query.next().await? {
            result.apply(changes);
        }
        Ok(result)
    };
    tokio::select! {
        result = collecting => result,
        never = Progress::on_a_terminal().show(&job) => match never {},
    }
}

fn cannot_listen(error: io::Error) -> Failure {
    Failure::failed(format!("cannot listen for signals: {error}"))
}

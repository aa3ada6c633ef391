//! A job file's `tests`.

mod input;
mod stage;

use std::sync::{Arc, Mutex, PoisonError};
use std::time;

use redbrook_core::{Error, Result, Timestamp};
use redbrook_flow::{Job, JobHandle, ManualClock, MemoryStore};
use redbrook_sql::value::json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use self::input::{Input, by_name};
pub(crate) use self::stage::{Side, Stage};
use crate::duration::Duration;
use crate::yaml::{Entries, JsonText, OneOf};

/// On Tokio's paused clock, which moves only when all that can be done is done.
const UNTIL_QUIET: time::Duration = time::Duration::from_secs(2);
const LONGEST_TEST: time::Duration = time::Duration::from_secs(3_600);

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    name: String,
    /// The time at the start, such as 2030-01-01T00:00:00Z.
    clock: Option<String>,
    /// The records of the source or, under its name, of each of the `sources`.
    #[serde(default)]
    input: Input,
    /// The records of each join and lookup, under its `as`.
    #[serde(default)]
    with: Entries<Vec<JsonText>>,
    /// What happens after `input`, while the source is still open.
    #[serde(default)]
    then: Vec<OneOf<Nothing, Action>>,
    /// The rest of the rows, once the source has ended. Of a result that changes, all that are left.
    expect: Option<Vec<JsonText>>,
    /// Whose rows are meant, counting from 1.
    sink: Option<usize>,
    #[serde(default)]
    rejected: u64,
    #[serde(default)]
    late: u64,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
struct Nothing {}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename = "step of a test", rename_all = "snake_case")]
enum Action {
    Input(Input),
    Advance(Duration),
    Expect(Vec<JsonText>),
}

/// How one of a job file's tests came out.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TestResult {
    /// The test's name.
    pub name: String,
    /// What went wrong, on one line or several, or `None` if it passed.
    pub failure: Option<String>,
}

type Build<'a> = &'a (dyn Fn(&Stage, usize) -> Result<Job> + Sync);

impl Model {
    pub(crate) fn run(&self, sources: &[Side], build: Build<'_>) -> TestResult {
        // A thread of its own, since the caller may be in a runtime already.
        let run = || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
            let endless = |_| Error::failed("the job did not come to an end");
            runtime
                .map_err(Error::failed)?
                .block_on(async { timeout(LONGEST_TEST, self.play(sources, build)).await.map_err(endless)? })
        };
        let outcome = std::thread::scope(|scope| scope.spawn(run).join());
        let outcome = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        TestResult { name: self.name.clone(), failure: outcome.err().map(|error| error.to_string()) }
    }

    async fn play(&self, sources: &[Side], build: Build<'_>) -> Result<()> {
        if self.expect.is_none()
            && !self.then.iter().any(|OneOf(_, action)| matches!(**action, Action::Expect(_)))
        {
            return Err(Error::invalid("it expects nothing; add `expect`, with `[]` for no rows"));
        }
        let start = self.clock.as_deref().map_or_else(|| Ok(Timestamp::now()), str::parse);
        let clock = ManualClock::at(start.map_err(|error| Error::invalid(error).at("`clock`"))?);
        let whole = by_name(&self.with, sources).map_err(|error| error.at("`with`"))?;
        let mut open = Vec::new();
        for input in self.inputs() {
            open.extend(input.lists(sources)?.into_iter().map(|(side, _)| side));
        }
        // The job's own source is open for as long as the test goes on, whether or not it has records.
        open.push(None);
        let stage = Stage::new(clock, open.iter().chain(whole.iter().map(|(side, _)| side)).cloned());
        stage.give(&whole);
        stage.close(|side| !open.contains(side));
        let job = build(&stage, self.sink.unwrap_or(1))?;
        let letters = Arc::new(Mutex::new(String::new()));
        let noted = Arc::clone(&letters);
        let job = job.clock(stage.clock.clone()).on_dead_letter(move |letter| {
            *noted.lock().unwrap_or_else(PoisonError::into_inner) += &format!("\n{letter}");
        });
        let outcome = self.act(&job.start(MemoryStore::new()).await?, &stage, sources).await;
        outcome.map_err(|error| {
            Error::failed(format!("{error}{}", letters.lock().unwrap_or_else(PoisonError::into_inner)))
        })
    }

    fn inputs(&self) -> impl Iterator<Item = &Input> {
        let later = self.then.iter().filter_map(|OneOf(_, action)| match &**action {
            Action::Input(input) => Some(input),
            _ => None,
        });
        std::iter::once(&self.input).chain(later)
    }

    async fn act(&self, job: &JobHandle, stage: &Stage, sources: &[Side]) -> Result<()> {
        let mut seen = 0;
        let mut expect = |expected: &[JsonText]| compare(expected, &stage.rows(&mut seen));
        stage.give(&self.input.lists(sources)?);
        for (number, OneOf(_, action)) in (1..).zip(&self.then) {
            for _ in 0..2 {
                job.commit_now().await?;
                sleep(UNTIL_QUIET).await;
            }
            match &**action {
                Action::Input(input) => stage.give(&input.lists(sources)?),
                Action::Advance(by) => stage.clock.advance(by.0),
                Action::Expect(rows) => {
                    expect(rows).map_err(|error| error.at(format!("step {number} of `then`")))?
                }
            }
        }
        stage.close(|_| true);
        let counts = job.wait().await?.total;
        self.expect.as_deref().map_or(Ok(()), expect)?;
        if (counts.rejected, counts.late) != (self.rejected, self.late) {
            return Err(Error::failed(format!(
                "{} records were rejected and {} late, where {} and {} were expected",
                counts.rejected, counts.late, self.rejected, self.late
            )));
        }
        Ok(())
    }
}

/// In any order, and as JSON, where a missing field equals null and `1` equals `1.0`.
fn compare(expected: &[JsonText], found: &[String]) -> Result<()> {
    let read = |text: &str| json::parse(text).map_err(Error::invalid);
    let found = found.iter().map(|row| read(row));
    let (mut found, mut differences) = (found.collect::<Result<Vec<_>>>()?, Vec::new());
    for JsonText(text) in expected {
        let row = read(text)?;
        match found.iter().position(|other| other.is_same(&row)) {
            Some(place) => drop(found.remove(place)),
            None => differences.push(format!("missing:    {text}")),
        }
    }
    differences.extend(found.iter().map(|row| format!("unexpected: {row}")));
    if differences.is_empty() {
        Ok(())
    } else {
        Err(Error::failed(format!("the rows differ\n{}", differences.join("\n"))))
    }
}

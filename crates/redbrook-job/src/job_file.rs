//! A whole job file.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use percent_encoding::percent_decode_str;
#[cfg(any(feature = "mysql", feature = "postgres"))]
use redbrook_connectors::database::Changes;
use redbrook_core::Mask;
use redbrook_core::mask::HIDDEN;
use redbrook_flow::{Job, check_job_name};
use redbrook_sql::plan::Explanation;
use redbrook_sql::problem::Problem;
use redbrook_sql::query::Catalog;
use redbrook_sql::rewrite::rewrite;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::bind::Binder;
use crate::build::{Bound, Build};
use crate::folders::Folders;
use crate::scope::{Scope, check_name};
use crate::sink::{self, Output};
use crate::tables::Sql;
use crate::testing::{self, Stage, TestResult};
use crate::yaml::LARGEST_FILE;
use crate::yaml::{
    self, Credentials, Entries, Node, OneOrMany, SECRET, Spanned, Variables, variable_of_secret,
};
use crate::{Context, JobFileError, source, step};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
struct Model {
    name: Spanned<String>,
    source: Option<Spanned<source::Model>>,
    #[serde(default)]
    sources: Entries<source::Model>,
    #[serde(default)]
    views: Entries<Sql>,
    sql: Option<Sql>,
    sinks: Spanned<OneOrMany<sink::Model>>,
    #[serde(default)]
    steps: Vec<step::Model>,
    partitions: Option<Spanned<usize>>,
    source_order: Option<bool>,
    #[serde(default)]
    on_error: OnError,
    rejects: Option<sink::Model>,
    #[serde(default)]
    tests: Vec<testing::Model>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename_all = "snake_case")]
enum OnError {
    #[default]
    Reject,
    Fail,
}

/// A job file that has been read and checked.
///
/// ```
/// use redbrook_flow::MemoryStore;
/// use redbrook_job::{Context, JobFile};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let text = "
/// name: squares
/// source:
///   generate: {count: 3}
/// steps:
///   - set: {square: n * n}
/// sinks:
///   - file: {path: squares.jsonl}
/// ";
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("job.yaml");
/// let file = JobFile::parse(text, &path, |name| std::env::var(name).ok())?;
/// file.build(&Context::new())?.run(MemoryStore::new()).await?;
///
/// let rows = std::fs::read_to_string(path.with_file_name("squares.jsonl"))?;
/// assert_eq!(rows.lines().last(), Some(r#"{"n":2,"square":4}"#));
/// # Ok(()) }
/// ```
pub struct JobFile {
    path: PathBuf,
    text: String,
    checked: Checked,
    mask: Mask,
}

/// What a job file says before its variables have values.
pub struct Survey {
    /// The job's name.
    pub name: String,
    /// The names of its variables and secrets.
    pub variables: BTreeSet<String>,
    /// Whether it sets `partitions`.
    pub has_partitions: bool,
}

struct Checked {
    name: String,
    /// Changes with any edit that can change what the job's state means.
    version: String,
    partitions: Option<usize>,
    source_order: Option<bool>,
    on_error: OnError,
    bound: Bound,
    catalog: Catalog,
    rejects: Option<Box<dyn Output>>,
    tests: Vec<testing::Model>,
    #[cfg(any(feature = "mysql", feature = "postgres"))]
    change_sources: Vec<Changes>,
}

impl JobFile {
    /// Reads the file at `path`, fills in its variables from the environment, and checks it. No source, sink
    /// or server is opened. `${secret.NAME}` is the variable `REDBROOK_SECRET_NAME`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, JobFileError> {
        let path = path.as_ref();
        // One byte more than is allowed is enough to refuse it.
        let text = File::open(path)
            .and_then(|file| io::read_to_string(DecodeReaderBytes::new(file).take(LARGEST_FILE as u64 + 1)));
        let text = text.map_err(|error| {
            JobFileError::new(format!("cannot read the job file: {error}").into(), path, "")
        })?;
        Self::parse(&text, path, |name| {
            std::env::var(name.strip_prefix(SECRET).map_or_else(|| name.into(), variable_of_secret)).ok()
        })
    }

    /// Like [`load`](Self::load), for text that is already at hand. `path` appears in errors, and the file's
    /// own paths start from its folder. `variables` gives the value of each `${NAME}`, and of each `secret.NAME`.
    pub fn parse(
        text: &str,
        path: impl AsRef<Path>,
        variables: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, JobFileError> {
        Self::parse_within(text, path.as_ref(), &variables, None, Mask::default())
    }

    /// Adds the file's secrets to `mask`.
    #[doc(hidden)]
    pub fn parse_within(
        text: &str,
        path: &Path,
        variables: Variables,
        allowed: Option<Folders>,
        mask: Mask,
    ) -> Result<Self, JobFileError> {
        let text = text.trim_start_matches('\u{feff}');
        let noted = |name: &str| {
            let value = variables(name)?;
            if name.starts_with(SECRET) {
                mask.add(&value);
                mask.add(&percent_decode_str(&value).decode_utf8_lossy());
            }
            Some(value)
        };
        let settings = Mask::default();
        let checked = Node::parse(text, &noted).and_then(|tree| {
            tree.add_credentials_to(&mask);
            tree.add_settings_to(&settings);
            Checked::new(tree, path, allowed)
        });
        let checked = checked.map_err(|problem| false_indent(text).unwrap_or(problem));
        let checked = checked
            .map_err(|problem| JobFileError::new(problem, path, text).masked(&mask).masked(&settings))?;
        Ok(Self { path: path.into(), text: text.into(), checked, mask })
    }

    /// The job's name and the names of its variables. It checks all that can be checked without their values.
    #[doc(hidden)]
    pub fn survey(text: &str, path: &Path) -> Result<Survey, JobFileError> {
        let (text, names) = (text.trim_start_matches('\u{feff}'), RefCell::new(BTreeSet::new()));
        let placed = |problem| JobFileError::new(problem, path, text);
        let unknown = |name: &str| {
            names.borrow_mut().insert(name.to_owned());
            Some("?".to_owned())
        };
        let tree = Node::parse(text, &unknown).map_err(placed)?;
        let is_known = |error: &JobFileError| {
            error.line().and_then(|line| text.lines().nth(line - 1)).is_none_or(|line| !line.contains("${"))
        };
        if let Some(error) = Model::deserialize(&tree).err().map(placed).filter(is_known) {
            let settings = Mask::default();
            tree.add_settings_to(&settings);
            return Err(error.masked(&settings));
        }
        let name = tree.text_under("name").unwrap_or_default();
        check_job_name(name).map_err(Problem::from).map_err(|problem| {
            placed(if name.contains('?') {
                problem.help("a submitted job's name holds no variable")
            } else {
                problem
            })
        })?;
        Ok(Survey {
            name: name.into(),
            variables: names.take(),
            has_partitions: tree.text_under("partitions").is_some(),
        })
    }

    /// The text of a job file, with `***` for the credentials in its URLs and for the values of its headers and
    /// properties. The names of variables stay, and so does the number of lines.
    pub fn hide_credentials(text: &str) -> String {
        let text = text.trim_start_matches('\u{feff}');
        match Credentials::in_file(text) {
            Some(credentials) => credentials.hide(text),
            None => format!("{HIDDEN}\n").repeat(text.lines().count()),
        }
    }

    /// The JSON Schema of job files, for editors. It describes the connectors that this build has.
    pub fn schema() -> serde_json::Value {
        yaml::schema_of::<Model>()
    }

    /// Runs the cases under `tests`, each with the records that it gives in place of the sources. It connects to
    /// nothing, and blocks until they are done.
    pub fn test(&self) -> Vec<TestResult> {
        let build = |stage: &Stage, sink| {
            self.checked.build_on(stage, sink).map_err(|problem| {
                JobFileError::new(problem, &self.path, &self.text).masked(&self.mask).into()
            })
        };
        let sources = Vec::from_iter(self.checked.bound.sources.iter().map(source::Source::side));
        self.checked.tests.iter().map(|test| test.run(&sources, &build)).collect()
    }

    /// Its secrets, passwords and keys, to keep out of whatever you show or log.
    pub fn mask(&self) -> &Mask {
        &self.mask
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.checked.name
    }

    /// Its `postgres_cdc` and `mysql_cdc` sources. The job that is built of it shares their health.
    #[cfg(any(feature = "mysql", feature = "postgres"))]
    pub fn change_sources(&self) -> &[Changes] {
        &self.checked.change_sources
    }

    /// The logical plan that [`build`](Self::build) makes the job of.
    pub fn explain(&self) -> Explanation {
        rewrite(self.checked.bound.plan.clone()).explain()
    }

    /// The plan before any rewrite.
    #[doc(hidden)]
    pub fn explain_as_written(&self) -> Explanation {
        self.checked.bound.plan.explain()
    }

    /// Makes the job, ready to run on a store. It does no I/O.
    ///
    /// It fails if the file needs something that `context` lacks, such as a server for a `stream` with no `url`.
    pub fn build(&self, context: &Context) -> Result<Job, JobFileError> {
        let placed = |problem| JobFileError::new(problem, &self.path, &self.text).masked(&self.mask);
        Ok(self.checked.build(context).map_err(placed)?.mask(self.mask.clone()))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn bound(&self) -> &Bound {
        &self.checked.bound
    }

    /// Its `sources` and `views`.
    pub(crate) fn catalog(&self) -> &Catalog {
        &self.checked.catalog
    }
}

/// Text that is pasted from a web page may be indented with no-break spaces, which to YAML are letters.
fn false_indent(text: &str) -> Option<Problem> {
    let is_indent = |at: usize| text[..at].trim_end_matches(' ').ends_with('\n');
    let (at, space) = text.match_indices('\u{a0}').find(|&(at, _)| is_indent(at))?;
    let problem =
        Problem::new("this line is indented with no-break spaces").help("replace them with plain spaces");
    Some(problem.at(&(at..at + space.len())))
}

impl Checked {
    fn new(tree: Node, path: &Path, allowed: Option<Folders>) -> Result<Self, Problem> {
        let model = Model::deserialize(&tree)?;
        check_name("job's name", &model.name)?;
        if let Some(partitions) = model.partitions.as_ref().filter(|count| !(1..=256).contains(&***count)) {
            return Err(partitions.problem("`partitions` must be from 1 to 256"));
        }
        if model.sinks.0.is_empty() {
            return Err(model
                .sinks
                .problem("a job needs at least one sink")
                .help("to see its rows, add `- stdout: {}`"));
        }
        let mut scope = Scope::new(&model.name, path);
        if let Some(allowed) = &allowed {
            tree.check_connections(&|name, value| allowed.check_setting(&scope.folder, name, value))?;
        }
        scope.allowed = allowed;
        let mut binder = Binder { scope, bound: Bound::default() };
        let (sinks, mut queries) =
            (model.sinks.into_inner().0, model.views.0.iter().map(|(_, sql)| sql).chain(&model.sql));
        let query = queries.next().or_else(|| sinks.iter().find_map(|sink| sink.0.sql.as_ref()));
        let needs_query = sinks.iter().any(|sink| sink.0.sql.is_none()) || !model.steps.is_empty();
        match (&model.source, model.sources.0.first(), query) {
            (None, None, _) => {
                let problem = Problem::new("the key `source` is missing")
                    .help("or name tables under `sources`, and read them with `sql`");
                return Err(problem.at(&tree.span()));
            }
            (Some(_), Some((name, _)), _) => {
                return Err(name.problem("a job has `source` or `sources`, not both"));
            }
            (Some(_), _, Some(sql)) => {
                return Err(sql
                    .problem("a query reads tables by name")
                    .help("write `sources:`, and the source's name, in place of `source:`"));
            }
            (None, Some((name, _)), _) if model.sql.is_none() && needs_query => {
                return Err(name
                    .problem("`sources` needs a query to read them")
                    .help(format!("add one, such as `sql: select * from {}`", **name)));
            }
            _ => {}
        }
        let catalog = binder.tables(model.sources, model.views)?;
        let records = match (model.source, &model.sql) {
            (Some(source), _) => Some(binder.pipeline(source.into_inner(), model.steps, None)?),
            (_, Some(sql)) => {
                Some(binder.query(sql, &catalog).and_then(|rows| binder.steps(model.steps, rows))?)
            }
            _ => None,
        };
        for sink in sinks {
            let own = sink.0.sql.as_ref().map(|sql| binder.query(sql, &catalog)).transpose()?;
            binder.sink(sink, own.or(records).expect("a sink with no query of its own has the job's"))?;
        }
        let Binder { mut scope, bound } = binder;
        Ok(Self {
            name: model.name.into_inner(),
            version: version(tree),
            partitions: model.partitions.map(Spanned::into_inner),
            source_order: model.source_order,
            on_error: model.on_error,
            bound,
            catalog,
            rejects: model.rejects.map(|rejects| sink::compile_rejects(rejects, &mut scope)).transpose()?,
            tests: model.tests,
            #[cfg(any(feature = "mysql", feature = "postgres"))]
            change_sources: scope.change_sources,
        })
    }

    fn empty_job(&self) -> Job {
        let mut job = Job::new(&self.name).version(&self.version).on_error(match self.on_error {
            OnError::Reject => redbrook_flow::OnError::Reject,
            OnError::Fail => redbrook_flow::OnError::Fail,
        });
        if let Some(partitions) = self.partitions {
            job = job.partitions(partitions);
        }
        if let Some(keep) = self.source_order {
            job = job.source_order(keep);
        }
        job
    }

    /// The job of a test, which leads to its sink of this number.
    fn build_on(&self, stage: &Stage, sink: usize) -> Result<Job, Problem> {
        let Bound { plan, sinks, .. } = &self.bound;
        let missing =
            || Problem::new(format!("there is no sink {sink}; they count from 1 to {}", sinks.len()));
        let (job, plan) = (self.empty_job(), plan.for_sink(sink.wrapping_sub(1)).ok_or_else(missing)?);
        self.bound.build(plan, Build { job: &job, context: &Context::new(), stage: Some(stage) })?;
        Ok(job)
    }

    fn build(&self, context: &Context) -> Result<Job, Problem> {
        let mut job = self.empty_job();
        self.bound.build(self.bound.plan.clone(), Build { job: &job, context, stage: None })?;
        if let Some(rejects) = &self.rejects {
            job = rejects.take_rejects(job, context)?;
        }
        job.check()?;
        Ok(job)
    }
}

/// A hash of what the file says, whatever its comments and layout. It leaves out what must be able to change
/// under a job that goes on: a server's address and password, and the settings that get a stuck job moving.
fn version(mut tree: Node) -> String {
    tree.remove_keys(&|parent, key| {
        matches!(
            (parent, key),
            (None, "on_error" | "tests")
                | (Some("stream"), "url" | "allow_gaps")
                | (Some("list" | "hash" | "sorted_set" | "postgres" | "mqtt"), "url")
                | (Some("hash" | "sorted_set" | "postgres" | "elasticsearch"), "on_truncate")
                | (Some("file"), "allow_gaps" | "overwrite")
                | (Some("postgres_cdc" | "mysql_cdc"), "url" | "on_gap" | "discover_every")
                | (Some("sql_poll"), "url" | "every" | "settle" | "page")
                | (
                    Some("http" | "elasticsearch"),
                    "url" | "headers" | "timeout" | "tls_ca" | "every" | "concurrency" | "max_attempts"
                )
                | (
                    Some(
                        "stream"
                            | "list"
                            | "kafka"
                            | "rabbitmq"
                            | "mqtt"
                            | "http"
                            | "postgres_cdc"
                            | "mysql_cdc"
                            | "sql_poll"
                    ),
                    "max_record_size"
                )
                | (Some("generate"), "rate")
                | (Some("rate_limit"), "per_second" | "burst")
                | (Some("rabbitmq"), "url" | "prefetch")
                | (
                    Some("kafka"),
                    "url" | "properties" | "allow_gaps" | "skip_tombstones" | "discover_every" | "group"
                )
        )
    });
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(tree.to_json().as_bytes()))
}

impl fmt::Debug for JobFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobFile")
            .field("path", &self.path)
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}

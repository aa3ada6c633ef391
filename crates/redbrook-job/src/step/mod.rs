//! A job file's `steps`. A new step is a file with a model and a [`Step`], and a line in each list here.

mod dedupe;
mod explode;
mod filter;
mod join;
mod lookup;
mod pairing;
mod pattern;
mod rate_limit;
mod running;
mod select;
mod set;
mod window;

use std::sync::Arc;

use redbrook_flow::Stream;
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::Record;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pipeline::{Build, Upstream};
use crate::scope::Scope;
use crate::yaml::{OneOf, Spanned};

pub(crate) type Model = OneOf<Common, Kind>;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Common {
    id: Option<Spanned<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename = "step", rename_all = "snake_case")]
pub(crate) enum Kind {
    Filter(filter::Model),
    Select(select::Model),
    Set(set::Model),
    Explode(explode::Model),
    Dedupe(dedupe::Model),
    RateLimit(rate_limit::Model),
    Running(running::Model),
    Join(Box<join::Model>),
    Lookup(Box<lookup::Model>),
    Match(pattern::Model),
    Window(Box<window::Model>),
}

impl Kind {
    /// Checks the step against what comes before it, and leaves `upstream` describing its output.
    fn compile(self, upstream: &mut Upstream, scope: &mut Scope) -> Result<Arc<dyn Step>, Problem> {
        match self {
            Self::Filter(model) => filter::compile(&model, upstream),
            Self::Select(model) => select::compile(&model, upstream),
            Self::Set(model) => set::compile(&model, upstream),
            Self::Explode(model) => explode::compile(&model, upstream),
            Self::Dedupe(model) => dedupe::compile(&model, upstream),
            Self::RateLimit(model) => rate_limit::compile(&model, upstream),
            Self::Running(model) => running::compile(&model, upstream),
            Self::Join(model) => join::compile(*model, upstream, scope),
            Self::Lookup(model) => lookup::compile(*model, upstream, scope),
            Self::Match(model) => pattern::compile(&model, upstream),
            Self::Window(model) => window::compile(&model, upstream),
        }
    }
}

/// A step that has been checked.
trait Step: Send + Sync {
    /// What it reads of its input, given what is read of its output.
    fn required(&self, after: FieldSet) -> FieldSet;

    /// Adds it to the job. `id` is for the operator that holds its state.
    fn attach(
        self: Arc<Self>,
        input: Stream<Record>,
        id: Option<&str>,
        build: &Build,
    ) -> Result<Stream<Record>, Problem>;
}

fn named<T: Send + 'static>(stream: Stream<T>, id: Option<&str>) -> Stream<T> {
    match id {
        Some(id) => stream.id(id),
        None => stream,
    }
}

/// Steps that follow one another.
pub(crate) struct Steps(Vec<(Option<String>, Arc<dyn Step>)>);

impl Steps {
    pub(crate) fn compile(
        models: Vec<Model>,
        upstream: &mut Upstream,
        scope: &mut Scope,
    ) -> Result<Self, Problem> {
        let mut steps = Vec::new();
        for OneOf(Common { id }, kind) in models {
            id.iter().try_for_each(|id| scope.claim_id(id))?;
            steps.push((id.map(Spanned::into_inner), kind.try_map(|kind| kind.compile(upstream, scope))?));
        }
        Ok(Self(steps))
    }

    pub(crate) fn required(&self, after: FieldSet) -> FieldSet {
        self.0.iter().rfold(after, |required, (_, step)| step.required(required))
    }

    pub(crate) fn attach(&self, input: Stream<Record>, build: &Build) -> Result<Stream<Record>, Problem> {
        self.0
            .iter()
            .try_fold(input, |records, (id, step)| Arc::clone(step).attach(records, id.as_deref(), build))
    }
}

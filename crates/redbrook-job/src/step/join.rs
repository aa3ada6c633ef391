//! `join`: pairs records with those of a second source that have the same key and a nearby time.

use std::sync::Arc;

use redbrook_flow::Stream;
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::{Fault, Record, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::pairing::{Alias, Keys, Match};
use super::{Step, named};
use crate::duration::Duration;
use crate::pipeline::{Build, Pipeline, Upstream};
use crate::scope::Scope;
use crate::yaml::Spanned;
use crate::{source, step};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    with: Spanned<Side>,
    r#as: Spanned<SmolStr>,
    r#match: Match,
    #[serde(default)]
    before: Duration,
    #[serde(default)]
    after: Duration,
    #[serde(default)]
    kind: Kind,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
struct Side {
    source: source::Model,
    #[serde(default)]
    steps: Vec<step::Model>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename = "kind of join", rename_all = "snake_case")]
enum Kind {
    #[default]
    Inner,
    Left,
    Right,
    Full,
}

struct Join {
    right: Pipeline,
    left_keys: Keys,
    right_keys: Keys,
    alias: Alias,
    before: Duration,
    after: Duration,
    kind: Kind,
}

pub(super) fn compile(
    model: Model,
    upstream: &mut Upstream,
    scope: &mut Scope,
) -> Result<Arc<dyn Step>, Problem> {
    let Model { with, r#as, r#match, before, after, kind } = model;
    upstream.require_time("a join")?;
    let (right, other) = with.try_map(|with| {
        let (right, other) = Pipeline::compile(with.source, with.steps, scope)?;
        other.require_time("a join's `with`")?;
        Ok((right, other))
    })?;
    let (left_keys, right_keys) = Keys::compile(&r#match, &upstream.schema, &other.schema)?;
    let alias = Alias::compile(&r#as, other.schema, &mut upstream.schema)?;
    Ok(Arc::new(Join { right, left_keys, right_keys, alias, before, after, kind }))
}

impl Step for Join {
    fn required(&self, after: FieldSet) -> FieldSet {
        self.alias.pass(after).with(self.left_keys.reads())
    }

    fn attach(
        self: Arc<Self>,
        input: Stream<Record>,
        id: Option<&str>,
        build: &Build,
    ) -> Result<Stream<Record>, Problem> {
        let part = |part| id.map(|id| format!("{id}.{part}"));
        let right = self
            .right
            .attach(self.alias.other_needs().with(self.right_keys.reads()), &self.alias.side(build))?;
        let (left, left_key) = self.left_keys.attach(input);
        let (right, right_key) = self.right_keys.attach(right);
        let (left, right) = (named(left, part("input").as_deref()), named(right, part("with").as_deref()));
        let join = left.interval_join(right, left_key, right_key).before(self.before.0).after(self.after.0);
        let (kind, version) =
            (self.kind, format!("{} {}", self.left_keys.version(), self.right_keys.version()));
        Ok(match kind {
            Kind::Inner => named(join.inner().version(&version), id)
                .map_or_reject(move |(left, right)| self.row(Some(left), Some(right))),
            Kind::Left => named(join.left().version(&version), id)
                .map_or_reject(move |(left, right)| self.row(Some(left), right)),
            Kind::Right => named(join.right().version(&version), id)
                .map_or_reject(move |(left, right)| self.row(left, Some(right))),
            Kind::Full => named(join.full().version(&version), id)
                .map_or_reject(move |(left, right)| self.row(left, right)),
        })
    }
}

impl Join {
    #[inline]
    fn row(&self, left: Option<Record>, right: Option<Record>) -> Result<Record, Box<(Record, Fault)>> {
        let pair = left.as_ref().zip(right.as_ref());
        let checked =
            pair.map_or(Ok(()), |(left, right)| self.left_keys.check_pair(left, &self.right_keys, right));
        let row = self.alias.row(left, right.map(Value::object));
        match checked {
            Ok(()) => Ok(row),
            Err(fault) => Err(Box::new((row, fault))),
        }
    }
}

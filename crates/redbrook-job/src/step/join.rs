//! `join`: pairs records with those of a second source that have the same key and a nearby time.

use redbrook_sql::plan::{Join, JoinKind, NodeId, Op, Properties};
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::pairing::{self, Match};
use crate::bind::{Binder, require_time};
use crate::duration::Duration;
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

/// Also gives the node of its second input.
pub(super) fn bind(model: Model, input: &Properties, binder: &mut Binder) -> Result<(Op, NodeId), Problem> {
    let Model { with, r#as, r#match, before, after, kind } = model;
    require_time(input, "a join")?;
    let right = with.try_map(|with| {
        let right = binder.pipeline(with.source, with.steps, Some(&r#as))?;
        require_time(binder.output(right), "a join's `with`").map(|()| right)
    })?;
    let records = (*binder.output(right).schema).clone();
    let pairing = pairing::bind(&r#match, &r#as, &input.schema, records, binder.plan().new_nesting())?;
    let kind = match kind {
        Kind::Inner => JoinKind::Inner,
        Kind::Left => JoinKind::Left,
        Kind::Right => JoinKind::Right,
        Kind::Full => JoinKind::Full,
    };
    Ok((Op::Join(Join { pairing, kind, before: before.0, after: after.0 }), right))
}

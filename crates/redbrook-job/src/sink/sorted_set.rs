//! The `sorted_set` sink.

use std::slice;
use std::sync::Arc;

use redbrook_core::Edit;
use redbrook_flow::Stream;
use redbrook_redis::SortedSet;
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::Type;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::edits::{self, Edits, Keeper, Row};
use super::{Input, Output};
use crate::Context;
use crate::duration::Duration;
use crate::redis_key::RedisKey;
use crate::yaml::Spanned;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    key: Spanned<String>,
    url: Option<Spanned<String>>,
    member: Spanned<SmolStr>,
    score: Spanned<SmolStr>,
    ttl: Option<Spanned<Duration>>,
    changes: Option<bool>,
    delete: Option<Spanned<String>>,
    on_truncate: Option<edits::OnTruncate>,
}

struct SortedSetOutput {
    key: RedisKey,
    member: SmolStr,
    score: SmolStr,
    ttl: Option<std::time::Duration>,
    edits: Arc<Edits>,
}

pub(super) fn compile(model: Model, input: Input<'_>) -> Result<Box<dyn Output>, Problem> {
    let Model { key, url, member, score, ttl, changes, delete, on_truncate } = model;
    let edits = Edits::compile(
        edits::Model {
            target: &key,
            key: slice::from_ref(&member),
            fields: slice::from_ref(&score),
            changes,
            delete: delete.as_ref(),
            on_truncate,
        },
        input,
    )?;
    if let Some(schema) = input.schema.filter(|_| !edits.are_changes) {
        score.check(|name| match schema.field(name)? {
            ty if ty.is_number() || ty.is_open() => Ok(()),
            Type::Timestamp => Err(Problem::new("a score is a number, and this is a timestamp")
                .help(format!("make a field of `epoch({name})`, and name that"))),
            ty => Err(ty.is_not("a number", "float")),
        })?;
    }
    Ok(Box::new(SortedSetOutput {
        key: RedisKey::new("sorted set", key, url)?,
        member: member.into_inner(),
        edits: Arc::new(edits.requiring_number(&score)),
        score: score.into_inner(),
        ttl: ttl.map(|ttl| ttl.above_zero()).transpose()?,
    }))
}

impl Keeper for SortedSetOutput {
    fn edits(&self) -> &Arc<Edits> {
        &self.edits
    }

    fn write_edits(&self, edits: Stream<Edit<Row>>, context: &Context) -> Result<(), Problem> {
        let set = self.key.server(context)?.sorted_set(self.key.name(), &*self.member, &*self.score);
        edits.write(self.ttl.into_iter().fold(set.on_truncate(self.edits.on_truncate), SortedSet::ttl));
        Ok(())
    }
}

//! The `hash` sink.

use std::sync::Arc;

use redbrook_core::Edit;
use redbrook_flow::Stream;
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::changing::Changing;
use super::edits::{self, Edits, Keeper, Row};
use super::{Input, Output, texts};
use crate::Context;
use crate::duration::Duration;
use crate::redis_key::RedisKey;
use crate::yaml::{OneOrMany, Spanned};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    key: Spanned<String>,
    url: Option<Spanned<String>>,
    #[serde(default)]
    by: OneOrMany<Spanned<SmolStr>>,
    ttl: Option<Spanned<Duration>>,
    #[serde(default)]
    fields: OneOrMany<Spanned<SmolStr>>,
    changes: Option<bool>,
    delete: Option<Spanned<String>>,
    on_truncate: Option<edits::OnTruncate>,
}

struct HashOutput {
    key: RedisKey,
    by: Vec<String>,
    ttl: Option<std::time::Duration>,
    edits: Arc<Edits>,
}

pub(super) fn compile(model: Model, input: Input<'_>) -> Result<Box<dyn Output>, Problem> {
    let Model { key, url, by: OneOrMany(by), ttl, fields: OneOrMany(fields), changes, delete, on_truncate } =
        model;
    let edits = Edits::compile(
        edits::Model {
            target: &key,
            key: &by,
            fields: &fields,
            changes,
            delete: delete.as_ref(),
            on_truncate,
        },
        input,
    )?;
    let has_many_rows = input.changing.map_or(edits.are_changes, |result| result.key != Some(Vec::new()));
    if by.is_empty() && !edits.are_routed() && has_many_rows {
        let by = input.changing.map_or("id".into(), Changing::likely_key);
        let own = format!("{}:{{{}}}", *key, by.replace(", ", "}:{"));
        let fix = format!(
            "give each row a hash, as with `key: \"{own}\"`, or a field of this one, as with `by: [{by}]`"
        );
        return Err(key.problem("every row would take the place of the last").help(fix));
    }
    let ttl = ttl.map(|ttl| ttl.above_zero()).transpose()?;
    Ok(Box::new(HashOutput {
        key: RedisKey::new("hash", key, url)?,
        by: texts(&by),
        ttl,
        edits: Arc::new(edits),
    }))
}

impl Keeper for HashOutput {
    fn edits(&self) -> &Arc<Edits> {
        &self.edits
    }

    fn write_edits(&self, edits: Stream<Edit<Row>>, context: &Context) -> Result<(), Problem> {
        let hash =
            self.key.server(context)?.hash(self.key.name()).by(&self.by).on_truncate(self.edits.on_truncate);
        edits.write(self.ttl.into_iter().fold(hash, redbrook_redis::Hash::ttl));
        Ok(())
    }
}

//! What the `list` source and the `list` sink have in common.

use redbrook_redis::List;
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Context;
use crate::redis_key::RedisKey;

/// The end of a list at which it grows.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Push {
    #[default]
    Right,
    Left,
}

impl Push {
    pub(crate) fn list(self, key: &RedisKey, context: &Context) -> Result<List, Problem> {
        let list = key.server(context)?.list(key.name());
        Ok(match self {
            Self::Right => list,
            Self::Left => list.newest_first(),
        })
    }
}

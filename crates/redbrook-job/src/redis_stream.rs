//! What the `stream` source and the `stream` sink have in common.

use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Context;
use crate::redis_key::RedisKey;
use crate::yaml::Spanned;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    /// The entry's fields are the record's.
    #[default]
    Fields,
    /// One field of the entry holds the record.
    Json,
}

impl Format {
    /// The field that holds the record as JSON, if one does.
    pub(crate) fn payload_field(self, field: Option<Spanned<String>>) -> Result<Option<String>, Problem> {
        match (self, field) {
            (Self::Json, field) => Ok(Some(field.map_or("data".into(), Spanned::into_inner))),
            (Self::Fields, None) => Ok(None),
            (Self::Fields, Some(field)) => Err(field
                .problem("`field` names the field that holds JSON")
                .help("add `format: json`, or remove `field`")),
        }
    }
}

/// Where a stream is.
pub(crate) struct Location {
    key: RedisKey,
    partitions: Option<usize>,
}

impl Location {
    pub(crate) fn new(
        key: Spanned<String>,
        partitions: Option<Spanned<usize>>,
        url: Option<Spanned<String>>,
    ) -> Result<Self, Problem> {
        if let Some(count) = partitions.as_ref().filter(|count| !(1..=16_384).contains(&***count)) {
            return Err(count.problem("a stream's `partitions` must be from 1 to 16384"));
        }
        Ok(Self { key: RedisKey::new("stream", key, url)?, partitions: partitions.map(Spanned::into_inner) })
    }

    pub(crate) fn stream(&self, context: &Context) -> Result<redbrook_redis::Stream, Problem> {
        let stream = self.key.server(context)?.stream(self.key.name());
        Ok(match self.partitions {
            Some(partitions) => stream.partitions(partitions),
            None => stream,
        })
    }
}

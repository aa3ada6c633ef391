//! The `discard` sink, which only counts.

use redbrook_flow::Stream;
use redbrook_sql::problem::Problem;
use redbrook_sql::value::Record;
use schemars::JsonSchema;
use serde::Deserialize;

use super::changing::{Changes, Changing};
use super::{Input, Output};
use crate::Context;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {}

/// Like any sink it requires whole records, so a job does the same work up to it.
struct Discard;

pub(super) fn compile(_: Model, input: Input<'_>) -> Result<Box<dyn Output>, Problem> {
    if input.schema.is_none() {
        return Err(Problem::new(
            "`rejects` cannot be discarded, since nothing else says why a record was left out",
        )
        .help("use a file, a stream or a list, or remove `rejects` to keep them in the store"));
    }
    Ok(Box::new(Discard))
}

impl Output for Discard {
    fn write(&self, records: Stream<Record>, _: &Context) -> Result<(), Problem> {
        records.discard_counting(|_| 1);
        Ok(())
    }

    fn write_changes(&self, changes: Changes, _: &Changing, _: &Context) -> Result<(), Problem> {
        changes.discard_counting(|change| change.weight.unsigned_abs());
        Ok(())
    }
}

//! The `http` source.

use std::num::NonZeroUsize;

use redbrook_connectors::http::{Endpoint, HttpSource, Paging};
use redbrook_flow::Stream;
use redbrook_sql::decode::{DecimalMark, Decoding, RecordReader};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{Rest, Schema};
use redbrook_sql::value::Record;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Input, max_record_size};
use crate::build::Build;
use crate::duration::Duration;
use crate::http;
use crate::scope::Scope;
use crate::yaml::{Entries, OneOrMany, Spanned};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    url: Spanned<String>,
    #[serde(default)]
    headers: Entries<String>,
    timeout: Option<Spanned<Duration>>,
    tls_ca: Option<String>,
    #[serde(default)]
    records: String,
    paging: Option<Spanned<PagingModel>>,
    every: Option<Spanned<Duration>>,
    #[serde(default)]
    incremental: bool,
    #[serde(default)]
    nulls: OneOrMany<String>,
    decimal: Option<DecimalMark>,
    max_record_size: Option<NonZeroUsize>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
struct PagingModel {
    #[serde(default)]
    link: bool,
    url: Option<String>,
    cursor: Option<String>,
    parameter: Option<String>,
}

struct HttpInput {
    endpoint: Endpoint,
    records: String,
    paging: Paging,
    every: Option<std::time::Duration>,
    is_incremental: bool,
    max_record_size: usize,
}

pub(super) fn compile(
    model: Model,
    decoding: &mut Decoding,
    scope: &Scope,
) -> Result<Box<dyn Input>, Problem> {
    (decoding.nulls, decoding.decimal) = (model.nulls.0, model.decimal);
    let paging = |PagingModel { link, url, cursor, parameter }| match (link, url, cursor, parameter) {
        (true, None, None, None) => Ok(Paging::Link),
        (false, Some(path), None, None) => Ok(Paging::Url(path)),
        (false, None, Some(path), Some(parameter)) => Ok(Paging::Cursor { path, parameter }),
        _ => Err(Problem::new("`paging` must say in one way where the next page is")
            .help("write `{link: true}`, `{url: PATH}` or `{cursor: PATH, parameter: NAME}`")),
    };
    Ok(Box::new(HttpInput {
        endpoint: http::endpoint(
            &model.url,
            &model.headers,
            model.timeout.as_ref(),
            model.tls_ca.as_ref(),
            scope,
        )?,
        records: model.records,
        paging: model.paging.map(|model| model.try_map(paging)).transpose()?.unwrap_or_default(),
        every: model.every.map(|every| every.above_zero()).transpose()?,
        is_incremental: model.incremental,
        max_record_size: max_record_size(model.max_record_size),
    }))
}

impl Input for HttpInput {
    fn schema(&self) -> Schema {
        Schema::new(Rest::Json)
    }

    fn attach(&self, reader: RecordReader, build: &Build) -> Result<Stream<Record>, Problem> {
        let source =
            HttpSource::new(self.endpoint.clone(), reader).records(&self.records).paging(self.paging.clone());
        let source =
            self.every.into_iter().fold(source, HttpSource::every).max_record_size(self.max_record_size);
        Ok(build.job.read(if self.is_incremental { source.incremental() } else { source }))
    }
}

//! The `http` sink.

use std::num::{NonZeroU32, NonZeroUsize};

use redbrook_connectors::http::{Endpoint, HttpSink};
use redbrook_core::Backoff;
use redbrook_flow::{Job, Stream};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::Record;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::{Input, Output};
use crate::duration::Duration;
use crate::payload::{Format, Payload};
use crate::scope::Scope;
use crate::yaml::{Entries, Spanned};
use crate::{Context, http};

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
    format: Format,
    field: Option<Spanned<SmolStr>>,
    concurrency: Option<NonZeroUsize>,
    max_attempts: Option<NonZeroU32>,
}

struct HttpOutput {
    endpoint: Endpoint,
    payload: Payload,
    concurrency: usize,
    backoff: Backoff,
}

pub(super) fn compile(model: Model, input: Input<'_>, scope: &Scope) -> Result<Box<dyn Output>, Problem> {
    let backoff = Backoff::exponential();
    Ok(Box::new(HttpOutput {
        endpoint: http::endpoint(
            &model.url,
            &model.headers,
            model.timeout.as_ref(),
            model.tls_ca.as_ref(),
            scope,
        )?,
        payload: Payload::of_sink(model.format, model.field, input)?,
        concurrency: model.concurrency.map_or(1, NonZeroUsize::get),
        backoff: model.max_attempts.map_or(backoff.forever(), |attempts| backoff.attempts(attempts.get())),
    }))
}

impl Output for HttpOutput {
    fn required(&self) -> FieldSet {
        self.payload.required()
    }

    fn write(&self, records: Stream<Record>, _: &Context) -> Result<(), Problem> {
        let content_type = match self.payload {
            Payload::Json => "application/json",
            Payload::Text(_) => "text/plain; charset=utf-8",
        };
        let sink = HttpSink::new(self.endpoint.clone(), self.payload.clone(), content_type);
        records.write(sink.concurrency(self.concurrency).retry(self.backoff));
        Ok(())
    }

    fn take_rejects(&self, job: Job, _: &Context) -> Result<Job, Problem> {
        Ok(job
            .rejects(HttpSink::json(self.endpoint.clone()).concurrency(self.concurrency).retry(self.backoff)))
    }
}

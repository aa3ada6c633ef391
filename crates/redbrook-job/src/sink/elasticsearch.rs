//! The `elasticsearch` sink, which also serves OpenSearch.

use std::sync::Arc;

use redbrook_connectors::elasticsearch::ElasticsearchSink;
use redbrook_connectors::http::Endpoint;
use redbrook_core::Edit;
use redbrook_flow::Stream;
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::edits::{self, Edits, Keeper, Row};
use super::{Input, Output, texts};
use crate::duration::Duration;
use crate::scope::Scope;
use crate::yaml::{Entries, OneOrMany, Spanned};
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
    index: Spanned<String>,
    #[serde(default)]
    id: OneOrMany<Spanned<SmolStr>>,
    #[serde(default)]
    fields: OneOrMany<Spanned<SmolStr>>,
    changes: Option<bool>,
    delete: Option<Spanned<String>>,
    on_truncate: Option<edits::OnTruncate>,
}

struct ElasticsearchOutput {
    endpoint: Endpoint,
    index: String,
    id: Vec<String>,
    edits: Arc<Edits>,
}

pub(super) fn compile(model: Model, input: Input<'_>, scope: &Scope) -> Result<Box<dyn Output>, Problem> {
    let endpoint =
        http::endpoint(&model.url, &model.headers, model.timeout.as_ref(), model.tls_ca.as_ref(), scope)?;
    let Model { index, id: OneOrMany(id), fields: OneOrMany(fields), changes, delete, on_truncate, .. } =
        model;
    let id = input.key_or_own("id", id, &index)?;
    let edits = Edits::compile(
        edits::Model {
            target: &index,
            key: &id,
            fields: &fields,
            changes,
            delete: delete.as_ref(),
            on_truncate,
        },
        input,
    )?;
    if id.is_empty() && edits.need_a_key() {
        return Err(Problem::new("documents are changed or deleted, so they need an `id`")
            .help("name its fields, as in `id: [id]`"));
    }
    Ok(Box::new(ElasticsearchOutput {
        endpoint,
        index: index.into_inner(),
        id: texts(&id),
        edits: Arc::new(edits),
    }))
}

impl Keeper for ElasticsearchOutput {
    fn edits(&self) -> &Arc<Edits> {
        &self.edits
    }

    fn write_edits(&self, edits: Stream<Edit<Row>>, _: &Context) -> Result<(), Problem> {
        let sink = ElasticsearchSink::new(self.endpoint.clone(), &self.index).id(&self.id);
        edits.write(sink.on_truncate(self.edits.on_truncate).trust_names(self.edits.has_trusted_names));
        Ok(())
    }
}

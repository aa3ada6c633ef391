//! Sends edits in order, and deals with the outcome of each.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use redbrook_core::edit::{Action, JsonRow};
use redbrook_core::sink::Refusal;
use redbrook_core::{Cause, Edit, Error, Result};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::{Answer, Endpoint};

const LONGEST_ID: usize = 512;
const PAUSE: Duration = Duration::from_millis(200);

pub(super) enum Item<'a> {
    Document(Document<'a>),
    Clear { index: String },
}

pub(super) struct Document<'a> {
    record: &'a [u8],
    /// Its part of a bulk request.
    lines: String,
}

impl<'a> Item<'a> {
    pub(super) fn of(
        record: &'a [u8],
        own_index: &str,
        id: &[String],
        own_id: impl FnOnce() -> String,
    ) -> Result<Self, Cause> {
        let Edit::<JsonRow> { action, target, .. } = serde_json::from_slice(record)?;
        let index = target.unwrap_or_else(|| own_index.into());
        // In a path, these would stand for other indexes too.
        if index.is_empty()
            || index.starts_with(['_', '-', '<'])
            || index.contains(['*', ',', ':'])
            || index.ends_with('.')
        {
            return Err(format!("{index:?} cannot name an index").into());
        }
        let (verb, row) = match (&action, id) {
            (Action::Clear, _) => return Ok(Self::Clear { index }),
            // Data streams take no other verb.
            (Action::Put(row), []) => ("create", row),
            (_, []) => {
                return Err("it changes a document, and the sink has no `id` by which to find it".into());
            }
            (Action::Put(row), _) => ("index", row),
            (Action::Patch(row), _) => ("update", row),
            (Action::Delete(row), _) => ("delete", row),
        };
        let id = if id.is_empty() { own_id() } else { row.key(id)?.into() };
        // The server would refuse the whole request for it.
        if id.is_empty() || id.len() > LONGEST_ID {
            return Err(format!("its id has {} bytes, and must have 1 to {LONGEST_ID}", id.len()).into());
        }
        let (head, row) = (
            json!({verb: {"_index": index, "_id": id}}),
            serde_json::to_string(row)?.replace(['\n', '\r'], " "),
        );
        let lines = match verb {
            "delete" => format!("{head}\n"),
            "update" => format!("{head}\n{{\"doc\":{row}}}\n"),
            _ => format!("{head}\n{row}\n"),
        };
        Ok(Self::Document(Document { record, lines }))
    }
}

#[derive(Deserialize)]
struct Reply {
    items: Vec<HashMap<String, Outcome>>,
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    #[serde(default)]
    error: Value,
}

pub(super) struct Bulk<'a> {
    endpoint: &'a Endpoint,
    waiting: Vec<Document<'a>>,
    pub(super) refusals: Vec<Refusal>,
}

impl<'a> Bulk<'a> {
    pub(super) fn new(endpoint: &'a Endpoint) -> Self {
        Self { endpoint, waiting: Vec::new(), refusals: Vec::new() }
    }

    pub(super) async fn add(&mut self, item: Item<'a>) -> Result<()> {
        match item {
            Item::Document(document) => {
                self.waiting.push(document);
                Ok(())
            }
            Item::Clear { index } => {
                self.flush().await?;
                self.clear(&index).await
            }
        }
    }

    pub(super) async fn flush(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        let (mut rest, mut most) = (&waiting[..], waiting.len());
        while let [first, ..] = rest {
            let part = &rest[..most.min(rest.len())];
            let body: String = part.iter().map(|document| &*document.lines).collect();
            let done = match self.call(&["_bulk"], "filter_path=items.*.status,items.*.error", body).await? {
                Ok(reply) => self.settle(part, &reply)?,
                Err(answer) if !matches!(answer.status, 413 | 429) => return Err(self.trouble(answer)),
                Err(_) if part.len() > 1 => 0,
                Err(answer) if answer.status == 429 => return Err(self.trouble(answer)),
                Err(answer) => {
                    self.refusals.push(Refusal::new(first.record, answer));
                    1
                }
            };
            // The server is busy or takes less at once, so it gets less.
            if done < part.len() {
                most = part.len().div_ceil(2);
                tokio::time::sleep(PAUSE).await;
            }
            rest = &rest[done..];
        }
        Ok(())
    }

    /// Says how many of the documents are dealt with. From one that must wait, all are sent again, to keep their order.
    fn settle(&mut self, documents: &[Document<'_>], reply: &[u8]) -> Result<usize> {
        let outcomes =
            serde_json::from_slice::<Reply>(reply).ok().filter(|reply| reply.items.len() == documents.len());
        let outcomes = outcomes.ok_or_else(|| {
            Error::failed(format!("{} does not answer as Elasticsearch does; check the URL", self.endpoint))
        })?;
        for (done, (document, (verb, Outcome { status, error }))) in
            documents.iter().zip(outcomes.items.iter().flatten()).enumerate()
        {
            let [kind, reason, detail] = [&error["type"], &error["reason"], &error["caused_by"]["reason"]]
                .map(|text| text.as_str().unwrap_or_default());
            let cause = format!("{kind}: {reason} {detail}").trim_end().to_owned();
            match (&**verb, status, kind) {
                // It is there already, or gone already.
                (_, ..300, _) | ("create", 409, _) | ("delete", 404, _) => {}
                (_, 409 | 429 | 500.., _) | (.., "cluster_block_exception" | "index_closed_exception") => {
                    return if done > 0 {
                        Ok(done)
                    } else {
                        Err(Error::unavailable(cause).at(self.endpoint))
                    };
                }
                (_, 401 | 403, _) | (.., "index_not_found_exception") => {
                    return Err(Error::failed(format!(
                        "{}: {cause}; create the index, and let this user write it",
                        self.endpoint
                    )));
                }
                _ => self.refusals.push(Refusal::new(document.record, cause)),
            }
        }
        Ok(documents.len())
    }

    /// A query finds only what has been refreshed.
    async fn clear(&self, index: &str) -> Result<()> {
        const EVERYTHING: &str = r#"{"query":{"match_all":{}}}"#;
        for (action, body) in [("_refresh", ""), ("_delete_by_query", EVERYTHING)] {
            match self.call(&[index, action], "ignore_unavailable=true", body.into()).await? {
                Ok(_) => {}
                Err(answer) if answer.status == 409 => {
                    return Err(Error::unavailable(answer).at(self.endpoint));
                }
                Err(answer) => return Err(self.trouble(answer)),
            }
        }
        Ok(())
    }

    async fn call(&self, path: &[&str], query: &str, body: String) -> Result<Result<Vec<u8>, Answer>> {
        let mut url = self.endpoint.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        // The URL's own options, such as an ingest pipeline, are for writing.
        let own = self.endpoint.url.query().filter(|_| path == ["_bulk"]);
        url.set_query(Some(&own.map_or_else(|| query.into(), |own| format!("{own}&{query}"))));
        let kind = if path == ["_bulk"] { "application/x-ndjson" } else { "application/json" };
        let response = self
            .endpoint
            .send(Method::POST, url, &[("content-type", kind.as_bytes())], Bytes::from(body))
            .await?;
        match response.status().is_success() {
            true => self.endpoint.body(response).await.map(Ok),
            false => Ok(Err(Answer::of(response).await)),
        }
    }

    fn trouble(&self, answer: Answer) -> Error {
        match answer.is_transient() {
            true => Error::unavailable(answer).at(self.endpoint),
            false => {
                Error::failed(format!("{}: {answer}; check the URL and the user's rights", self.endpoint))
            }
        }
    }
}

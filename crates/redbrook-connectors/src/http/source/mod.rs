mod page;

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use redbrook_core::source::{Batch, Extent, Flow, KnownOrigins, Source, Split};
use redbrook_core::{Cause, DeadLetter, Decoder, Error, Guarantee, Json, Origin, Result};
use reqwest::header::{ETAG, LINK, LOCATION};
use reqwest::{Method, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};
use xxhash_rust::xxh3::xxh3_64;

pub use self::page::Paging;
use super::{Answer, Endpoint};
use crate::reading::{Outlet, Reading};

const MOST_REDIRECTS: usize = 10;
/// Beyond this, a poll is taken to go round in circles.
const MOST_PAGES: usize = 1_000_000;

/// Reads the records of a JSON API, page by page, at least once.
#[must_use = "a source does nothing until a job reads it"]
pub struct HttpSource<T> {
    endpoint: Endpoint,
    decoder: Arc<dyn Decoder<T>>,
    records: String,
    paging: Paging,
    every: Option<Duration>,
    is_incremental: bool,
    /// What `Retry-After` has asked for. It outlasts the reader.
    not_before: Arc<Mutex<Instant>>,
    first_page: Arc<Once>,
}

/// How far an [`HttpSource`] has read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HttpPosition {
    /// The cursor or the path of the page, unless it is the first.
    page: Option<String>,
    /// How many of its records have been given, and the hash of its body then.
    taken: usize,
    hash: u64,
    /// Set once all of them have, if the next poll starts here.
    etag: Option<String>,
}

struct Page {
    url: Url,
    body: String,
    etag: Option<String>,
    links: Vec<String>,
}

impl<T: 'static> HttpSource<T> {
    /// Reads once, to the last page. `decoder` gets the JSON of each record.
    pub fn new(endpoint: Endpoint, decoder: impl Decoder<T>) -> Self {
        let (decoder, not_before) = (Arc::new(decoder), Arc::new(Mutex::new(Instant::now())));
        Self {
            endpoint,
            decoder,
            records: String::new(),
            paging: Paging::None,
            every: None,
            is_incremental: false,
            not_before,
            first_page: Arc::new(Once::new()),
        }
    }

    /// Reads each record through serde.
    pub fn json(endpoint: Endpoint) -> Self
    where
        T: DeserializeOwned,
    {
        Self::new(endpoint, Json)
    }

    /// The path of the list of records in a body, such as `data.items`. By default it is the body itself.
    pub fn records(self, path: impl Into<String>) -> Self {
        Self { records: path.into(), ..self }
    }

    /// How a page leads to the next.
    pub fn paging(self, paging: Paging) -> Self {
        Self { paging, ..self }
    }

    /// Polls again this long after the last page. Each poll gives every record, unless an `ETag` shows no change.
    pub fn every(self, every: Duration) -> Self {
        Self { every: Some(every.min(Duration::from_secs(u32::MAX.into()))), ..self }
    }

    /// For a feed that only grows: each poll goes on from the last page, and gives the records that are new there.
    pub fn incremental(self) -> Self {
        Self { is_incremental: true, ..self }
    }
}

impl<T: Send + 'static> HttpSource<T> {
    async fn run(
        self,
        mut position: HttpPosition,
        extent: Extent,
        mut outlet: Outlet<T, HttpPosition>,
    ) -> Result<()> {
        loop {
            let mut seen = HashSet::new();
            while let Some(next) = self.read_page(&mut position, &mut outlet).await? {
                if !seen.insert(xxh3_64(next.as_bytes())) || seen.len() > MOST_PAGES {
                    return Err(self.unfit("its pages lead round in a circle; check `paging`"));
                }
                position = HttpPosition { page: Some(next), ..HttpPosition::default() };
            }
            // A source that is read once keeps its place, or a run that catches up would give it all again.
            if self.every.is_some() && !self.is_incremental {
                // One page's tag says nothing of the others.
                let etag = position.etag.filter(|_| position.page.is_none());
                position = HttpPosition { etag, ..HttpPosition::default() };
            }
            let every = self.every.filter(|_| extent == Extent::All);
            let due = Instant::now() + every.unwrap_or_default();
            outlet
                .give(Batch::new(Vec::new(), position.clone(), every.map_or(Flow::Ended, |_| Flow::CaughtUp)))
                .await;
            sleep_until(due).await;
        }
    }

    /// Gives the page at `position`, and says which is next.
    async fn read_page(
        &self,
        position: &mut HttpPosition,
        outlet: &mut Outlet<T, HttpPosition>,
    ) -> Result<Option<String>> {
        let Some(Page { url, body, etag, links }) = self.fetch(position).await? else { return Ok(None) };
        let records = page::records(&body, &self.records).map_err(|cause| self.unfit(cause))?;
        let next = if body.trim().is_empty() { Ok(None) } else { self.paging.next(&body, &links) };
        let next = next.and_then(|next| next.map(|next| self.paging.resolve(&url, &next)).transpose());
        let next =
            next.map_err(|cause| self.unfit(cause))?.filter(|next| position.page.as_ref() != Some(next));

        if position.page.is_none() && !records.is_empty() {
            self.first_page.call_once(|| {
                if let Some(path) = self.paging.path_missing_from(&body) {
                    tracing::warn!(
                        "{}: its first page has no `{path}`, so it is taken for the only one; check `paging`",
                        self.endpoint
                    );
                }
            });
        }

        let hash = xxh3_64(records.concat().as_bytes());
        let is_same_list = position.hash == hash || self.is_incremental;
        if position.taken > records.len() && self.is_incremental {
            return Err(self.unfit(
                "a page has lost records, so it is no feed that only grows; leave out `incremental`",
            ));
        }
        (position.taken, position.hash, position.etag) =
            (if is_same_list { position.taken } else { 0 }, hash, None);
        while position.taken < records.len() {
            let numbered = (position.taken + 1..).zip(&records[position.taken..]).take(outlet.limit());
            position.taken += numbered.clone().count();
            let (mut batch, mut origins) =
                (Batch::new(Vec::new(), position.clone(), Flow::Behind), KnownOrigins::default());
            for (number, record) in numbered {
                let origin = Origin {
                    place: format!("{}, record {number} of a page", self.endpoint),
                    raw: record.as_bytes().into(),
                };
                origins.add(&mut batch, origin, self.decoder.decode(record.as_bytes()));
            }
            batch.origins = Some(Box::new(origins));
            outlet.give(batch).await;
        }
        // A feed may answer that it has nothing new with a new cursor each time.
        if let Some(next) = next.as_ref().filter(|_| self.is_incremental && records.is_empty()) {
            *position = HttpPosition { page: Some(next.clone()), ..HttpPosition::default() };
            return Ok(None);
        }
        position.etag = etag.filter(|_| next.is_none());
        Ok(next)
    }

    /// Gives nothing if the page has not changed.
    async fn fetch(&self, position: &HttpPosition) -> Result<Option<Page>> {
        let not_before = || self.not_before.lock().unwrap_or_else(PoisonError::into_inner);
        let due = *not_before();
        sleep_until(due).await;
        let mut url = self.paging.url(&self.endpoint.url, position.page.as_deref());
        let mut headers = vec![("accept", &b"application/json"[..])];
        headers.extend(position.etag.as_ref().map(|etag| ("if-none-match", etag.as_bytes())));
        for _ in 0..MOST_REDIRECTS {
            let response = self.endpoint.send(Method::GET, url.clone(), &headers, Bytes::new()).await?;
            let texts = |name| {
                response
                    .headers()
                    .get_all(name)
                    .iter()
                    .filter_map(|value| Some(value.to_str().ok()?.to_owned()))
            };
            let (etag, links, location) = (texts(ETAG).next(), texts(LINK).collect(), texts(LOCATION).next());
            match (response.status(), location) {
                (StatusCode::NOT_MODIFIED, _) => return Ok(None),
                (status, Some(location)) if status.is_redirection() => {
                    url = page::same_server(&url, &location).map_err(|cause| self.unfit(cause))?;
                }
                (status, _) if status.is_success() => {
                    let bytes = self.endpoint.body(response).await?;
                    let (body, _, is_garbled) = encoding_rs::UTF_8.decode(&bytes);
                    let page = Page { url, body: body.into_owned(), etag, links };
                    return if is_garbled { Err(self.unfit("it is not UTF-8")) } else { Ok(Some(page)) };
                }
                _ => {
                    let answer = Answer::of(response).await;
                    // Some APIs say that a quota is spent with 403.
                    if !answer.is_transient() && answer.retry_after.is_none() {
                        return Err(Error::failed(format!(
                            "{}: {answer}; check the URL and the headers",
                            self.endpoint
                        )));
                    }
                    *not_before() = Instant::now() + answer.retry_after.unwrap_or(Duration::from_secs(1));
                    return Err(Error::unavailable(answer).at(&self.endpoint));
                }
            }
        }
        Err(self.unfit("it redirects without end"))
    }

    fn unfit(&self, cause: impl fmt::Display) -> Error {
        Error::failed(format!("cannot use the answer of {}: {cause}", self.endpoint))
    }
}

impl<T: Send + 'static> Source for HttpSource<T> {
    type Item = T;
    type Position = HttpPosition;
    type Reader = Reading<T, HttpPosition>;

    fn name(&self) -> String {
        format!("http {}", self.endpoint)
    }

    fn can_reread(&self) -> bool {
        true
    }

    async fn reread(&self, _: &str, letters: &[DeadLetter]) -> Result<Vec<Result<T, Cause>>> {
        Ok(letters.iter().map(|letter| self.decoder.decode(&letter.origin().raw)).collect())
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }

    async fn open(&self, split: Split<HttpPosition>) -> Result<Self::Reader> {
        if self.every == Some(Duration::ZERO) {
            return Err(Error::invalid("`every` must be above zero").at(self.name()));
        }
        Ok(Reading::new(|outlet| self.clone().run(split.position.unwrap_or_default(), split.extent, outlet)))
    }
}

impl<T> Clone for HttpSource<T> {
    fn clone(&self) -> Self {
        let Self { endpoint, decoder, records, paging, not_before, .. } = self;
        let (endpoint, decoder, not_before) = (endpoint.clone(), decoder.clone(), not_before.clone());
        Self {
            endpoint,
            decoder,
            records: records.clone(),
            paging: paging.clone(),
            not_before,
            first_page: self.first_page.clone(),
            ..*self
        }
    }
}

impl<T> fmt::Debug for HttpSource<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpSource")
            .field("endpoint", &self.endpoint)
            .field("paging", &self.paging)
            .finish_non_exhaustive()
    }
}

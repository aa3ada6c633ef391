mod link;
mod page;
mod position;

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Once};
use std::time::Duration;

use bytes::Bytes;
use redbrook_core::source::{Batch, DEFAULT_BATCH_BYTES, Extent, Flow, KnownOrigins, Source, Split};
use redbrook_core::{
    Cause, DEFAULT_MAX_RECORD_SIZE, DeadLetter, Decoder, Error, Guarantee, Json, Origin, Result, TooLarge,
};
use reqwest::header::{ETAG, LINK};
use reqwest::{Method, StatusCode, Url};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until};
use xxhash_rust::xxh3::xxh3_64;

pub use self::page::Paging;
pub use self::position::HttpPosition;
use super::endpoint::ascii;
use super::settings::Setting;
use super::{Answer, Endpoint};
use crate::reading::{Outlet, Reading};

/// Beyond this, a poll is taken to go round in circles.
const MOST_PAGES: usize = 1_000_000;

/// Reads the records of a JSON API, page by page, at least once.
#[must_use = "a source does nothing until a job reads it"]
pub struct HttpSource<T> {
    endpoint: Endpoint,
    settings: Arc<[Setting]>,
    decoder: Arc<dyn Decoder<T>>,
    records: String,
    paging: Paging,
    every: Option<Duration>,
    is_incremental: bool,
    max_record_size: usize,
    batch_bytes: usize,
    first_page: Arc<Once>,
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
        Self {
            settings: endpoint.settings().into(),
            endpoint,
            decoder: Arc::new(decoder),
            records: String::new(),
            paging: Paging::None,
            every: None,
            is_incremental: false,
            max_record_size: DEFAULT_MAX_RECORD_SIZE,
            batch_bytes: DEFAULT_BATCH_BYTES,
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

    /// The size, in bytes, past which a record is rejected. The default is 4 MiB.
    pub fn max_record_size(self, bytes: usize) -> Self {
        Self { max_record_size: bytes, ..self }
    }
}

impl<T: Send + 'static> HttpSource<T> {
    async fn run(
        self,
        stored: HttpPosition,
        extent: Extent,
        mut outlet: Outlet<T, HttpPosition>,
    ) -> Result<()> {
        let mut position = stored.revealed(&self.settings).unwrap_or_else(|| {
            tracing::warn!("{}: its URL has changed, so it is read from the first page", self.endpoint);
            HttpPosition::default()
        });
        loop {
            let mut seen = HashSet::new();
            while let Some(next) = self.read_page(&mut position, &mut outlet).await? {
                if !seen.insert(xxh3_64(next.as_bytes())) || seen.len() > MOST_PAGES {
                    return Err(self.unfit("its pages lead round in a circle; check `paging`"));
                }
                position = HttpPosition::at(Some(next));
            }
            // A source that is read once keeps its place, or a run that catches up would give it all again.
            if self.every.is_some() && !self.is_incremental {
                // One page's tag says nothing of the others.
                let etag = position.etag.filter(|_| position.page.is_none());
                position = HttpPosition::default();
                position.etag = etag;
            }
            let every = self.every.filter(|_| extent == Extent::All);
            let due = Instant::now() + every.unwrap_or_default();
            outlet.give(self.batch(&position, every.map_or(Flow::Ended, |_| Flow::CaughtUp))).await;
            sleep_until(due).await;
        }
    }

    fn batch(&self, position: &HttpPosition, flow: Flow) -> Batch<T, HttpPosition> {
        Batch::new(Vec::new(), position.concealed(&self.settings), flow)
    }

    /// Gives the page at `position`, and says which is next.
    async fn read_page(
        &self,
        position: &mut HttpPosition,
        outlet: &mut Outlet<T, HttpPosition>,
    ) -> Result<Option<String>> {
        let Some(page) = self.fetch(position).await? else { return Ok(None) };
        let records = page::records(&page.body, &self.records).map_err(|cause| self.unfit(cause))?;
        let next = self.next(&page)?.filter(|next| position.page.as_ref() != Some(next));
        if next.is_none() && page.etag.is_some() && page.etag == position.etag && self.paging == Paging::Link
        {
            return Ok(None);
        }

        if position.page.is_none() && !records.is_empty() {
            self.first_page.call_once(|| {
                if let Some(path) = self.paging.path_missing_from(&page.body) {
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
            let (mut batch, mut origins) = (self.batch(position, Flow::Behind), KnownOrigins::default());
            for (number, record) in
                (position.taken + 1..).zip(&records[position.taken..]).take(outlet.limit())
            {
                let origin = Origin {
                    place: format!("{}, record {number} of a page", self.endpoint),
                    raw: record.as_bytes().into(),
                };
                let fits = TooLarge::check(record.len(), self.max_record_size);
                origins.add(&mut batch, origin, fits.and_then(|()| self.decoder.decode(record.as_bytes())));
                position.taken = number;
                if batch.bytes >= self.batch_bytes {
                    break;
                }
            }
            batch.position = position.concealed(&self.settings);
            batch.origins = Some(Box::new(origins));
            outlet.give(batch).await;
        }
        // A feed may answer that it has nothing new with a new cursor each time.
        if let Some(next) = next.as_ref().filter(|_| self.is_incremental && records.is_empty()) {
            *position = HttpPosition::at(Some(next.clone()));
            return Ok(None);
        }
        position.etag = page.etag.filter(|_| next.is_none());
        Ok(next)
    }

    /// The cursor of the page after this one, or its URL without the origin. A link to the page itself leads nowhere.
    fn next(&self, Page { url, body, links, .. }: &Page) -> Result<Option<String>> {
        let next = self.paging.next(url, body, links).map_err(|cause| self.unfit(cause))?;
        let target = |url: &Url| url[url::Position::BeforePath..url::Position::AfterQuery].to_owned();
        match next {
            Some(reference) if !matches!(self.paging, Paging::Cursor { .. }) => {
                Ok(Some(target(&self.endpoint.resolve(url, &reference)?)).filter(|next| *next != target(url)))
            }
            cursor => Ok(cursor),
        }
    }

    /// Gives nothing if the server says that the page has not changed.
    async fn fetch(&self, position: &HttpPosition) -> Result<Option<Page>> {
        let url = self.paging.url(&self.endpoint.url, position.page.as_deref());
        // A tag stands for the body alone, and a full page gains its link to the next with the body unchanged.
        let condition = position.etag.as_ref().filter(|_| self.paging != Paging::Link);
        let mut headers = vec![("accept", &b"application/json"[..])];
        headers.extend(condition.map(|etag| ("if-none-match", etag.as_bytes())));
        let response = self.endpoint.send(Method::GET, url, &headers, Bytes::new()).await?;
        if response.status() == StatusCode::NOT_MODIFIED {
            return condition.map(|_| None).ok_or_else(|| self.unfit("it says 304 Not Modified, unasked"));
        }
        if !response.status().is_success() {
            let answer = Answer::of(response).await;
            if !answer.is_transient() && answer.retry_after.is_none() {
                return Err(self.endpoint.refusal(&answer));
            }
            self.endpoint.hold_back(answer.retry_after.unwrap_or(Duration::from_secs(1)));
            return Err(Error::unavailable(answer).at(&self.endpoint));
        }
        let etag = response.headers().get(ETAG).and_then(|tag| String::from_utf8(tag.as_bytes().into()).ok());
        let (url, links) =
            (response.url().clone(), response.headers().get_all(LINK).iter().map(ascii).collect());
        let bytes = self.endpoint.body(response).await?;
        let (body, _, is_garbled) = encoding_rs::UTF_8.decode(&bytes);
        if is_garbled {
            return Err(self.unfit("it is not UTF-8"));
        }
        Ok(Some(Page { url, body: body.into_owned(), etag, links }))
    }

    fn unfit(&self, cause: impl fmt::Display) -> Error {
        self.endpoint.unfit(cause)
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

    fn record_size_limit(&self) -> usize {
        self.max_record_size
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }

    async fn open(&self, split: Split<HttpPosition>) -> Result<Self::Reader> {
        if self.every == Some(Duration::ZERO) {
            return Err(Error::invalid("`every` must be above zero").at(self.name()));
        }
        let source = Self { batch_bytes: split.batch_bytes, ..self.clone() };
        Ok(Reading::new(|outlet| source.run(split.position.unwrap_or_default(), split.extent, outlet)))
    }
}

impl<T> Clone for HttpSource<T> {
    fn clone(&self) -> Self {
        Self {
            endpoint: self.endpoint.clone(),
            settings: self.settings.clone(),
            decoder: self.decoder.clone(),
            records: self.records.clone(),
            paging: self.paging.clone(),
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

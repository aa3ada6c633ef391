use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use redbrook_core::source::{Batch, Flow, Origins, Reader};
use redbrook_core::{Error, Origin, Result, Timestamp, TooLarge};
use tokio::sync::mpsc;

use super::fetcher::{Found, Page};
use super::position::StreamPosition;
use crate::stream::FieldsDecoder;

/// Reads one stream for a job.
pub struct StreamReader<T, F> {
    key: Arc<str>,
    format: Arc<F>,
    max_record_size: usize,
    pages: mpsc::Receiver<Result<Page>>,
    /// A page that is partly read, and how many of its entries are.
    begun: Option<(Page, usize)>,
    item: PhantomData<fn() -> T>,
}

impl<T, F> StreamReader<T, F> {
    pub(super) fn new(
        key: Arc<str>,
        format: Arc<F>,
        max_record_size: usize,
        pages: mpsc::Receiver<Result<Page>>,
    ) -> Self {
        Self { key, format, max_record_size, pages, begun: None, item: PhantomData }
    }
}

impl<T: 'static, F: FieldsDecoder<T>> Reader<T, StreamPosition> for StreamReader<T, F> {
    async fn read(&mut self, limit: usize) -> Result<Batch<T, StreamPosition>> {
        let (page, start) = match self.begun.take() {
            Some(begun) => begun,
            None => {
                let ended =
                    || Error::failed(format!("stream {} was read after its end or an error", self.key));
                (self.pages.recv().await.ok_or_else(ended)??, 0)
            }
        };
        let end = page.entries.len().min(start.saturating_add(limit));
        let (position, flow) = match page.entries[..end].last() {
            _ if end == page.entries.len() => (page.to.clone(), page.flow),
            Some(last) => (page.from.moved(last.number, last.id), Flow::Behind),
            None => (page.from.clone(), Flow::Behind),
        };
        let mut batch = Batch::new(Vec::with_capacity(end - start), position, flow);
        batch.share = batch.position.passed.map(|passed| (passed, page.total));
        batch.asked_at = Some(page.asked_at);
        batch.bytes = page.reply.len() / page.entries.len().max(1) * (end - start);
        self.decode(&page.reply, &page.entries[start..end], &mut batch);
        self.begun = (end < page.entries.len()).then_some((page, end));
        Ok(batch)
    }
}

impl<T: 'static, F: FieldsDecoder<T>> StreamReader<T, F> {
    fn decode(&self, reply: &Bytes, entries: &[Found], batch: &mut Batch<T, StreamPosition>) {
        let mut origins = EntryOrigins {
            key: Arc::clone(&self.key),
            format: Arc::clone(&self.format),
            reply: reply.clone(),
            entries: Vec::with_capacity(entries.len()),
            item: PhantomData,
        };
        batch.times.reserve(entries.len());
        let all_fit = reply.len() <= self.max_record_size;
        for entry in entries {
            let fields = entry.fields.open(reply);
            let fits = if all_fit { Ok(()) } else { TooLarge::check(fields.size(), self.max_record_size) };
            match fits.and_then(|()| self.format.decode(fields)) {
                Ok(record) => {
                    batch.records.push(record);
                    batch.times.push(Timestamp::from_millis(entry.id.millis.try_into().unwrap_or(i64::MAX)));
                    origins.entries.push(*entry);
                }
                Err(cause) => batch.reject(origins.of(entry), cause),
            }
        }
        batch.origins = Some(Box::new(origins));
    }
}

impl<T, F> fmt::Debug for StreamReader<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamReader").field("key", &self.key).finish_non_exhaustive()
    }
}

struct EntryOrigins<T, F> {
    key: Arc<str>,
    format: Arc<F>,
    reply: Bytes,
    entries: Vec<Found>,
    item: PhantomData<fn() -> T>,
}

impl<T, F: FieldsDecoder<T>> EntryOrigins<T, F> {
    fn of(&self, entry: &Found) -> Origin {
        Origin {
            place: format!("{} {}", self.key, entry.id),
            raw: self.format.raw(entry.fields.open(&self.reply)),
        }
    }
}

impl<T, F: FieldsDecoder<T>> Origins for EntryOrigins<T, F> {
    fn origin(&self, index: usize) -> Origin {
        self.entries.get(index).map(|entry| self.of(entry)).unwrap_or_default()
    }
}

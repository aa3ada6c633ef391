use std::sync::Arc;

use parking_lot::Mutex;
use redbrook_core::source::{Batch, Extent, Flow, Reader, Source, Split};
use redbrook_core::{Error, Result};

use crate::watched::Watched;

/// A source of records held in memory. Clones share them, so a test can feed a job that is running.
pub struct Items<T> {
    splits: Arc<Mutex<Vec<Vec<T>>>>,
    /// Whether more may come. It also signals that some have.
    is_open: Arc<Watched<bool>>,
}

impl<T> Items<T> {
    /// These records, and then the end of input.
    pub fn new(records: impl IntoIterator<Item = T>) -> Self {
        Self::in_splits([records])
    }

    /// A split for each list of records, and then the end of input.
    pub fn in_splits(splits: impl IntoIterator<Item: IntoIterator<Item = T>>) -> Self {
        let splits = splits.into_iter().map(Vec::from_iter).collect();
        Self { splits: Arc::new(Mutex::new(splits)), is_open: Arc::default() }
    }

    /// So many empty splits, which go on until they are [closed](Self::close).
    pub fn open(splits: usize) -> Self {
        Self { is_open: Arc::new(Watched::new(true)), ..Self::in_splits((0..splits).map(|_| [])) }
    }

    /// Adds records to a split.
    ///
    /// # Panics
    ///
    /// If there is no such split.
    pub fn extend(&self, split: usize, records: impl IntoIterator<Item = T>) {
        self.splits.lock()[split].extend(records);
        self.is_open.change(|_| {});
    }

    /// Ends every split.
    pub fn close(&self) {
        self.is_open.change(|is_open| *is_open = false);
    }
}

impl<T> Clone for Items<T> {
    fn clone(&self) -> Self {
        Self { splits: self.splits.clone(), is_open: self.is_open.clone() }
    }
}

impl<T: Clone + Send + 'static> Source for Items<T> {
    type Item = T;
    type Position = usize;
    type Reader = ItemsReader<T>;

    fn name(&self) -> String {
        "items".into()
    }

    async fn splits(&self) -> Result<Vec<String>> {
        Ok((0..self.splits.lock().len()).map(|split| format!("items:{split}")).collect())
    }

    async fn open(&self, split: Split<usize>) -> Result<ItemsReader<T>> {
        let names = Source::splits(self).await?;
        let index = names.iter().position(|name| *name == split.name);
        let index = index.ok_or_else(|| Error::failed(format!("there is no split {}", split.name)))?;
        let bound = (split.extent != Extent::All).then(|| self.splits.lock()[index].len());
        Ok(ItemsReader {
            items: self.clone(),
            split: index,
            next: split.position.unwrap_or(0),
            bound,
            waits: false,
        })
    }
}

/// Reads one split of [`Items`].
pub struct ItemsReader<T> {
    items: Items<T>,
    split: usize,
    next: usize,
    bound: Option<usize>,
    waits: bool,
}

impl<T: Clone + Send + 'static> Reader<T, usize> for ItemsReader<T> {
    async fn read(&mut self, limit: usize) -> Result<Batch<T, usize>> {
        if self.waits {
            let has_more = || self.items.splits.lock()[self.split].len() > self.next;
            self.items.is_open.until(|&is_open| !is_open || has_more()).await;
        }
        let is_open = *self.items.is_open.lock() && self.bound.is_none();
        let split = &self.items.splits.lock()[self.split];
        let end = self.bound.unwrap_or(split.len());
        let records: Vec<T> = split[self.next.min(end)..end].iter().take(limit).cloned().collect();
        self.next += records.len();
        let flow = match (self.next < end, is_open) {
            (true, _) => Flow::Behind,
            (false, true) => Flow::CaughtUp,
            (false, false) => Flow::Ended,
        };
        self.waits = flow == Flow::CaughtUp;
        Ok(Batch::new(records, self.next, flow))
    }
}

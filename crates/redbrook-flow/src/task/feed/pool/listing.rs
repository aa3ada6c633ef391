//! Asks a pooled source for its splits, again and again, and for its dead letters when they are to be replayed.

use std::convert::Infallible;
use std::sync::Arc;

use redbrook_core::source::{Extent, Listed};
use redbrook_core::{Result, TaskId};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::operators::source::AnySource;
use crate::shared::Shared;
use crate::state::Catalog;
use crate::task::feed::replay::{Replay, Replayer};

/// The pause after a listing is at least this many times as long as that took.
const PAUSE_PER_LISTING: u32 = 10;

pub(super) enum Update {
    Listing(Listing),
    Replay(Replay),
}

pub(super) struct Listing {
    pub began: Instant,
    /// Those that the pool has yet to take note of.
    pub splits: std::vec::IntoIter<Listed>,
    pub is_empty: bool,
}

impl From<Replay> for Update {
    fn from(replay: Replay) -> Self {
        Self::Replay(replay)
    }
}

/// `replayed` is how many records replays have added so far.
pub(super) async fn watch(
    shared: Arc<Shared>,
    task: TaskId,
    source: Arc<dyn AnySource>,
    catalog: Catalog,
    replayed: u64,
    updates: mpsc::Sender<Update>,
) -> Result<()> {
    source.resume(catalog.pick(|_, entry| Some((entry.name.clone(), entry.position.clone()?))))?;
    let mut replayer = Replayer::new(&shared, task, &*source, &updates, replayed);
    // A run that ends where the input does must not end before these.
    replayer.those_waiting().await?;
    tokio::select! {
        biased;
        Err(error) = keep_listing(&shared, &*source, &updates) => Err(error),
        Err(error) = replayer.forever() => Err(error),
    }
}

async fn keep_listing(
    shared: &Shared,
    source: &dyn AnySource,
    updates: &mpsc::Sender<Update>,
) -> Result<Infallible> {
    let list = async || {
        let (began, splits) = (Instant::now(), source.list().await?);
        Result::<_>::Ok(Listing { began, is_empty: splits.is_empty(), splits: splits.into_iter() })
    };
    let mut listing = Some(shared.persist(&list).await?);
    loop {
        let took = listing.as_ref().map(|listing| listing.began.elapsed()).unwrap_or_default();
        if let Some(listing) = listing {
            // Only a feed that is being dropped takes none.
            _ = updates.send(Update::Listing(listing)).await;
        }
        match source.discovery_interval().filter(|_| shared.extent() == Extent::All) {
            Some(interval) => sleep(interval.max(took * PAUSE_PER_LISTING)).await,
            None => return std::future::pending().await,
        }
        let warn = |error| {
            let (job, error) = (&shared.job.name, shared.settings.mask.hide(error));
            tracing::warn!("job {job} cannot look for new splits now: {error}");
        };
        listing = list().await.map_err(warn).ok();
    }
}

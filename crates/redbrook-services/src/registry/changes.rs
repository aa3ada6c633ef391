use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use serde::Serialize;

use super::{Instance, Instances, View};

/// What happened to an instance in a [`View`]. A change of load alone is not reported.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "change", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    /// It was registered, or came to pass the view's filter. It may be unhealthy.
    Added(Arc<Instance>),
    /// It was deregistered, expired, or no longer passes the filter. This is how it was last seen.
    Removed(Arc<Instance>),
    /// Its address, weight or metadata changed, or it was registered anew.
    Updated(Arc<Instance>),
    /// Its [`Health`](super::Health) changed.
    Health(Arc<Instance>),
}

impl Change {
    /// The instance concerned.
    pub fn instance(&self) -> &Arc<Instance> {
        let (Self::Added(instance)
        | Self::Removed(instance)
        | Self::Updated(instance)
        | Self::Health(instance)) = self;
        instance
    }
}

/// A [`Stream`] of a view's changes, which ends when the client is closed.
///
/// Nothing queues up for a slow reader. It gets the difference between what it last saw and the present, so it may
/// skip a state that did not last, and always arrives at the right one.
pub struct Changes(BoxStream<'static, Change>);

impl Changes {
    pub(super) fn of(view: &View) -> Self {
        let first = view.all();
        let present = stream::iter(differences(&[], &first));
        let mut snapshots = view.snapshots.clone();
        snapshots.mark_changed();
        let later = stream::unfold((snapshots, first), |(mut snapshots, seen)| async move {
            snapshots.changed().await.ok()?;
            let now: Instances = snapshots.borrow_and_update().all.clone();
            Some((stream::iter(differences(&seen, &now)), (snapshots, now)))
        });
        Self(present.chain(later.flatten()).fuse().boxed())
    }

    /// Waits for the next change. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Change> {
        self.0.next().await
    }
}

impl Stream for Changes {
    type Item = Change;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Change>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").finish_non_exhaustive()
    }
}

fn differences(before: &[Arc<Instance>], after: &[Arc<Instance>]) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut before = before.iter().peekable();
    for new in after {
        while let Some(old) = before.next_if(|old| old.id < new.id) {
            changes.push(Change::Removed(old.clone()));
        }
        match before.next_if(|old| old.id == new.id) {
            None => changes.push(Change::Added(new.clone())),
            Some(old) if Arc::ptr_eq(old, new) => {}
            Some(old) => {
                changes.extend((!old.is_described_as(new)).then(|| Change::Updated(new.clone())));
                changes.extend((old.health != new.health).then(|| Change::Health(new.clone())));
            }
        }
    }
    changes.extend(before.cloned().map(Change::Removed));
    changes
}

//! Goes through sorted entries from several places as one sequence, with a few blocks of each in memory.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use redbrook_core::Result;

use super::blobs::{Blobs, read_sealed};
use super::entry::{Entry, Span};
use super::snapshot::Snapshot;

/// About how much is fetched ahead, for all snapshots together.
const READ_AHEAD_BYTES: u64 = 2 << 20;
/// And the most blocks for one.
const READ_AHEAD_BLOCKS: u64 = 8;

/// Gives the newest entry of each name, in the order of the names. [`fill`](Self::fill) does the I/O and
/// [`drain`](Self::drain) the work, so that the two can happen on different threads.
#[derive(Default)]
pub(super) struct Merge {
    /// Newest first.
    cursors: Vec<Cursor>,
}

#[derive(Default)]
struct Cursor {
    block: Bytes,
    /// The entry in `block` that it is at, unless it `is_dry`.
    span: Span,
    prefix: u128,
    is_dry: bool,
    fetched: VecDeque<Bytes>,
    unfetched: Option<(Snapshot, Range<u32>)>,
}

impl Merge {
    /// Adds sorted entries that are newer than all so far.
    pub(super) fn add_sorted(&mut self, entries: Bytes) {
        self.cursors.insert(0, Cursor { fetched: [entries].into(), is_dry: true, ..Cursor::default() });
    }

    /// Adds some blocks of a snapshot that is newer than all so far.
    pub(super) fn add_blocks(&mut self, snapshot: Snapshot, blocks: Range<u32>) {
        self.cursors
            .insert(0, Cursor { unfetched: Some((snapshot, blocks)), is_dry: true, ..Cursor::default() });
    }

    /// Of these snapshots, which are oldest first.
    pub(super) fn of(snapshots: &[Snapshot]) -> Self {
        let mut merge = Self::default();
        snapshots.iter().for_each(|&snapshot| merge.add_blocks(snapshot, snapshot.all_blocks()));
        merge
    }

    /// Fetches what the next `drain` needs. Says whether any entry is left.
    pub(super) async fn fill(&mut self, blobs: &dyn Blobs) -> Result<bool> {
        let share = READ_AHEAD_BYTES / self.cursors.len().max(1) as u64;
        while self.cursors.iter().any(|cursor| cursor.is_dry) {
            let (mut wanted, mut takers) = (Vec::new(), Vec::new());
            for (place, cursor) in self.cursors.iter_mut().enumerate() {
                let Some((snapshot, blocks)) = &mut cursor.unfetched else { continue };
                let ahead = (share / snapshot.bytes_per_block()).clamp(1, READ_AHEAD_BLOCKS) as usize;
                for block in blocks.take(ahead.saturating_sub(cursor.fetched.len())) {
                    wanted.push(snapshot.locate(block));
                    takers.push(place);
                }
            }
            for (body, taker) in read_sealed(blobs, wanted).await?.into_iter().zip(takers) {
                self.cursors[taker].fetched.push_back(body);
            }
            self.cursors.iter_mut().filter(|cursor| cursor.is_dry).try_for_each(Cursor::advance)?;
            let has_more = |cursor: &Cursor| cursor.unfetched.as_ref().is_some_and(|(_, it)| !it.is_empty());
            self.cursors.retain(|cursor| !cursor.is_dry || has_more(cursor));
        }
        Ok(!self.cursors.is_empty())
    }

    /// Gives entries to `take`, removals too, until it says that it has enough or more must be fetched.
    #[inline]
    pub(super) fn drain(&mut self, mut take: impl FnMut(Entry<'_>) -> Result<bool>) -> Result<()> {
        let mut goes_on = self.cursors.iter().all(|cursor| !cursor.is_dry);
        while goes_on && let Some(first) = self.first() {
            let (newest, older) =
                self.cursors[first..].split_first_mut().expect("`first` is a cursor's place");
            goes_on = take(newest.entry())?;
            for cursor in older {
                if cursor.prefix == newest.prefix && cursor.entry().name() == newest.entry().name() {
                    cursor.advance()?;
                    goes_on &= !cursor.is_dry;
                }
            }
            newest.advance()?;
            goes_on &= !newest.is_dry;
        }
        Ok(())
    }

    /// The newest of the cursors with the lowest name. There are too few for a heap to pay.
    #[inline]
    fn first(&self) -> Option<usize> {
        let cursors = self.cursors.iter().enumerate();
        let first = cursors.min_by(|(_, one), (_, other)| {
            one.prefix.cmp(&other.prefix).then_with(|| one.entry().name().cmp(other.entry().name()))
        });
        first.map(|(place, _)| place)
    }
}

impl Cursor {
    #[inline]
    fn entry(&self) -> Entry<'_> {
        self.span.of(&self.block)
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        while self.span.end == self.block.len() {
            let next = self.fetched.pop_front();
            (self.is_dry, self.span) = (next.is_none(), Span::default());
            self.block = next.unwrap_or_default();
            if self.is_dry {
                return Ok(());
            }
        }
        self.span = Span::at(&self.block, self.span.end)?;
        self.prefix = self.entry().prefix();
        Ok(())
    }
}

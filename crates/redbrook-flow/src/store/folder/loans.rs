//! Recognises bytes that the journal already holds, by their address in memory.
//!
//! Rows pass from an outbox to an inbox, and on to the next outbox, without a change. To write them once, the store
//! notes where on disk the buffers are that it has written or handed out. A note lasts exactly as long as a *loan*, which
//! keeps the buffer alive and unchanged, so an address never stands for other bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::frame::Extent;

/// Fewer bytes are not worth a note.
pub(super) const MIN_LOAN_BYTES: usize = 4 << 10;

#[derive(Clone, Default)]
pub(super) struct Loans(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    /// By the address of the first byte, and a serial number.
    extents: BTreeMap<(usize, u64), Extent>,
    made: u64,
}

struct Loan {
    bytes: Bytes,
    key: (usize, u64),
    loans: Loans,
}

impl Loans {
    /// The same bytes at the same address. They are known to lie at `extent` until the last slice of them is dropped.
    pub(super) fn lend(&self, bytes: Bytes, extent: Extent) -> Bytes {
        if bytes.len() < MIN_LOAN_BYTES {
            return bytes;
        }
        let mut notes = self.0.lock();
        notes.made += 1;
        let key = (bytes.as_ptr().addr(), notes.made);
        notes.extents.insert(key, extent);
        Bytes::from_owner(Loan { bytes, key, loans: self.clone() })
    }

    /// Where `bytes` lie on disk, if they are a slice of a loan.
    pub(super) fn find(&self, bytes: &[u8]) -> Option<Extent> {
        let (address, len) = (bytes.as_ptr().addr(), bytes.len() as u64);
        if bytes.len() < MIN_LOAN_BYTES {
            return None;
        }
        // Loans of other slices of the same buffer may lie between. To miss one among many only costs a write.
        let (skipped, whole) = self.0.lock().extents.range(..=(address, u64::MAX)).rev().take(16).find_map(
            |(&(start, _), &extent)| {
                let skipped = (address - start) as u64;
                (skipped + len <= extent.len).then_some((skipped, extent))
            },
        )?;
        let checksum = if len == whole.len { whole.checksum } else { crc32fast::hash(bytes) };
        Some(Extent { segment: whole.segment, offset: whole.offset + skipped, len, checksum })
    }
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.loans.0.lock().extents.remove(&self.key);
    }
}

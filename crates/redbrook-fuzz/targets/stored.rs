//! Runs a job with every kind of state, damages one thing that it stores, crashes it, and resumes it. The job may
//! fail, or wait for ever on a wrong watermark. It must not panic, spin or exhaust the memory.
#![no_main]

use std::future::ready;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use redbrook_core::source::Extent;
use redbrook_core::{Error, Result};
use redbrook_flow::{Job, MemoryStore};
use redbrook_job::{Context, JobFile};
use redbrook_testkit::FaultyStore;
use xxhash_rust::xxh3::xxh3_64;

static FILE: LazyLock<JobFile> =
    LazyLock::new(|| JobFile::parse(include_str!("stored.yaml"), "stored.yaml", |_| None).unwrap());

#[derive(Clone)]
struct Plot {
    /// The failpoint at which the first run ends, if it gets that far.
    crash: u16,
    piece: u16,
    offset: u16,
    removed: usize,
    inserted: Vec<u8>,
}

impl Plot {
    fn of(bytes: &[u8]) -> Option<Self> {
        let ([a, b, c, d, e, f, removed], inserted) = bytes.split_first_chunk()?;
        let [crash, piece, offset] = [[*a, *b], [*c, *d], [*e, *f]].map(u16::from_le_bytes);
        // Damage that keeps the length is the likeliest to decode, and so to reach an operator.
        let removed = removed.checked_sub(192).map_or(inserted.len(), usize::from);
        Some(Self { crash: crash % 1024, piece: piece % 512, offset, removed, inserted: inserted.into() })
    }

    /// A blob of the log gets a checksum that fits, or the damage would reach no operator.
    fn damage(&self, piece: &mut Bytes) {
        let salted =
            piece.split_last_chunk().map(|(body, sum)| (body, xxh3_64(body) ^ u64::from_le_bytes(*sum)));
        // Its salt is its number.
        let logged = salted.filter(|(_, salt)| *salt < 1_000);
        let body = logged.map_or(&piece[..], |(body, _)| body);
        let (before, rest) = body.split_at(usize::from(self.offset) % (body.len() + 1));
        let mut damaged = [before, &self.inserted, &rest[rest.len().min(self.removed)..]].concat();
        if let Some((_, salt)) = logged {
            damaged.extend((xxh3_64(&damaged) ^ salt).to_le_bytes());
        }
        *piece = damaged.into();
    }

    fn store(self, memory: MemoryStore) -> FaultyStore {
        let (crash, points, pieces) = (self.crash, AtomicU16::new(0), Arc::new(AtomicU16::new(0)));
        let fail = move |_| match points.fetch_add(1, Ordering::Relaxed) {
            point if point < crash => ready(Ok(())),
            _ => ready(Err(Error::failed("crash"))),
        };
        FaultyStore::new(memory, fail).damaging(move |piece| {
            if pieces.fetch_add(1, Ordering::Relaxed) == self.piece {
                self.damage(piece);
            }
        })
    }
}

fn job(extent: Extent) -> Job {
    FILE.build(&Context::new()).unwrap().batch_size(8).lease(Duration::from_secs(1)).extent(extent)
}

async fn bounded<T>(run: impl Future<Output = Result<T>>) {
    drop(tokio::time::timeout(Duration::from_secs(5), run).await);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(plot) = Plot::of(bytes) else { return };
    fastrand::seed(0);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let memory = MemoryStore::new();
        bounded(job(Extent::CatchUp).run(plot.store(memory.clone()))).await;
        bounded(job(Extent::Drain).run(memory)).await;
    });
});

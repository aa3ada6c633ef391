//! Stored state that decodes, but that no run could have written.

use std::time::Duration;

use bytes::Bytes;
use redbrook_core::source::Extent;
use redbrook_core::{ErrorKind, Timestamp};
use redbrook_flow::aggregate::count;
use redbrook_flow::pattern::{Pattern, Stage};
use redbrook_flow::{Hopping, Items, Job, KeyedStream, MemoryStore};
use redbrook_testkit::FaultyStore;
use xxhash_rust::xxh3::xxh3_64;

use crate::harness::simulate;

/// If this is a blob of the log with short entries, replaces the ends of their names, and makes the checksum fit.
fn rename(blob: &[u8], old: &[u8], new: &[u8]) -> Option<Bytes> {
    let (body, checksum) = blob.split_last_chunk()?;
    let salt = Some(xxh3_64(body) ^ u64::from_le_bytes(*checksum)).filter(|&number| number < 100)?;
    let (mut rest, mut renamed) = (body, Vec::new());
    while let &[name_length, value_length, ..] = rest {
        assert!(name_length.max(value_length) < 0x80);
        let (name, value);
        (name, rest) = rest[2..].split_at(name_length.into());
        (value, rest) = rest.split_at(value_length.saturating_sub(1).into());
        let name = name.strip_suffix(old).map_or(name.to_vec(), |start| [start, new].concat());
        renamed.extend([&[name.len() as u8, value_length], &name[..], value].concat());
    }
    Some([&renamed[..], &(xxh3_64(&renamed) ^ salt).to_le_bytes()].concat().into())
}

/// Replaces the end of a state field's name as it is stored, and gives the error of the next run.
fn refusal(old: &'static [u8], new: &'static [u8], step: impl Fn(KeyedStream<char, i64>)) -> String {
    let job = |extent| {
        let job = Job::new("test").partitions(1).extent(extent);
        let seconds = job.read(Items::new([1, 2, 3]));
        step(seconds.event_time(|second| Timestamp::from_secs(*second), Duration::ZERO).key_by(|_| 'k'));
        job
    };
    let store = MemoryStore::new();
    let damaging = FaultyStore::observing(store.clone(), |_| {}).damaging(move |piece| {
        if let Some(damaged) = rename(piece, old, new) {
            *piece = damaged;
        }
    });
    let error = simulate(1, async {
        job(Extent::CatchUp).run(damaging).await.unwrap();
        job(Extent::Drain).run(store).await.unwrap_err()
    });
    assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
    error.to_string()
}

#[test]
fn a_partial_match_without_its_record_is_refused() {
    let error = refusal(b"\x02\xa1k\x01", b"\x02\xa1k\x07", |keyed| {
        let pattern = Pattern::starting(Stage::new("any")).then(Stage::new("never").when(|_| false));
        keyed.pattern(pattern.within(Duration::from_secs(60))).matches().discard();
    });
    assert!(error.contains("partial matches do not fit together"), "{error}");
}

#[test]
fn a_slice_of_more_windows_than_a_record_can_be_in_is_refused() {
    let error = refusal(b"\xa1k\x92\x92\xff\x00\x00", b"\xa1k\x92\x92\xff\xce\x80\0\0\0\x00", |keyed| {
        let windows = Hopping::of(Duration::from_secs(120), Duration::from_secs(60));
        keyed.window(windows).aggregate(count()).discard();
    });
    assert!(error.contains("windows -1 to 2147483648"), "{error}");
}

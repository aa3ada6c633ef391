use redbrook_core::Result;
use redbrook_flow::process::{Declarations, HotKeys, OnHotKey};
use redbrook_flow::{Collect, Items, Job, MemoryStore};

use super::mistake;
use crate::harness::{NOW, simulate};

/// Runs 30 records of one key, each of which adds 9 bytes to it, and gives how many ran in each second.
fn per_second(limits: HotKeys) -> Result<Vec<usize>> {
    let (mut declare, seconds) = (Declarations::new(), Collect::new());
    let list = declare.list("list");
    simulate(1, async {
        let job = Job::new("test").clock_from(NOW);
        let process = job.read(Items::new(0..30_u8)).key_by(|_| "hot".to_owned()).process(declare);
        let results = process.hot_keys(limits).each(move |n, cx| {
            list.push(cx, n);
            cx.emit(cx.now().as_secs());
            Ok(())
        });
        results.write(seconds.clone());
        job.run(MemoryStore::new()).await
    })?;
    Ok(seconds.records().chunk_by(PartialEq::eq).map(<[_]>::len).collect())
}

#[test]
fn log_changes_nothing() {
    assert_eq!(
        per_second(HotKeys::new().max_rate(2, OnHotKey::Log).max_size(9, OnHotKey::Log)),
        Ok(vec![30])
    );
}

#[test]
fn throttle_slows_a_key_and_drops_nothing() {
    assert_eq!(per_second(HotKeys::new().max_rate(12, OnHotKey::Throttle)), Ok(vec![12, 12, 6]));
    let by_size = HotKeys::new().max_size(9 * 19, OnHotKey::Throttle).oversized_rate(4);
    assert_eq!(per_second(by_size), Ok(vec![24, 4, 2]));
}

#[test]
fn fail_names_the_key_and_the_limit() {
    let error = |limits| per_second(limits).unwrap_err().to_string();
    assert!(
        error(HotKeys::new().max_rate(29, OnHotKey::Fail)).contains("\"hot\" has over 29 records a second")
    );
    assert!(error(HotKeys::new().max_size(269, OnHotKey::Fail)).contains("\"hot\" holds 270 bytes"));
    assert_eq!(
        per_second(HotKeys::new().max_rate(30, OnHotKey::Fail).max_size(270, OnHotKey::Fail)),
        Ok(vec![30])
    );
}

#[test]
fn mistakes_are_refused() {
    let with = |limits| {
        mistake::<()>(|r| r.key_by(|r| r.0).process(Declarations::new()).hot_keys(limits).each(|_, _| Ok(())))
    };
    assert!(with(HotKeys::new().max_rate(0, OnHotKey::Log)).contains("is 0"));
    assert!(with(HotKeys::new().oversized_rate(5)).contains("does nothing"));
}

//! Patterns.

mod model;

use std::time::Duration;

use redbrook_core::{ErrorKind, Reason, Timestamp};
use redbrook_flow::aggregate::count;
use redbrook_flow::pattern::{Follows, Match, Overlap, Pattern, PatternStream, Stage};
use redbrook_flow::{Collect, Items, Job, JobHandle, MemoryStore, Tumbling};

use crate::harness;

/// Its second, its letter, and a number that tells it from others.
type Letter = (i64, char, u32);

const MINUTE: Duration = Duration::from_secs(60);

fn is(letter: char) -> Stage<Letter> {
    Stage::new(letter.to_string()).when(move |record: &Letter| record.1 == letter)
}

fn no(letter: char) -> Stage<Letter> {
    Stage::absent("no").when(move |record: &Letter| record.1 == letter)
}

/// One letter a second.
fn letters(text: &str) -> Vec<Letter> {
    (0..).zip(text.chars()).map(|(number, letter)| (number.into(), letter, number)).collect()
}

fn search(job: &Job, letters: Items<Letter>, pattern: Pattern<Letter>) -> PatternStream<(), Letter> {
    let timed = job.read(letters).event_time(|record| Timestamp::from_secs(record.0), Duration::ZERO);
    timed.key_by(|_| ()).pattern(pattern)
}

fn numbers(found: Match<(), Letter>) -> Vec<u32> {
    found.records().map(|(_, record)| record.2).collect()
}

fn run(seed: u64, letters: &[Letter], pattern: &Pattern<Letter>) -> harness::Ran<Vec<u32>> {
    harness::run(seed, |job| {
        search(job, Items::new(letters.to_vec()), pattern.clone()).matches().map(numbers)
    })
}

/// The fields that the keyed tasks have stored, once all input so far has reached them.
async fn settled_fields(job: &JobHandle) -> u64 {
    // On paused time, this returns only when no task has anything left to do.
    tokio::time::sleep(Duration::from_secs(1)).await;
    job.status().tasks.iter().filter(|task| task.split.is_none()).map(|task| task.state_fields).sum()
}

#[test]
fn each_way_of_following_chooses_its_own_records() {
    let rows = |follows| {
        let pattern = Pattern::starting(is('a')).then(is('b').follows(follows)).within(MINUTE);
        run(1, &letters("acbab"), &pattern).rows
    };
    assert_eq!(rows(Follows::Next), [[3, 4]]);
    assert_eq!(rows(Follows::Later), [[0, 2], [3, 4]]);
    assert_eq!(rows(Follows::Any), [[0, 2], [0, 4], [3, 4]]);
}

#[test]
fn a_condition_sees_the_records_of_each_stage_so_far() {
    let last = is('c').when_after(|_, so_far| {
        let number = |record: Option<&Letter>| record.map(|record| record.2);
        let ends =
            [so_far.first("a"), so_far.last("a"), so_far.first("b"), so_far.previous(), so_far.last("c")];
        ends.map(number) == [Some(0), Some(2), Some(3), Some(4), None] && so_far.all("a").len() == 3
    });
    let pattern =
        Pattern::starting(is('a').repeats(1..)).then(is('b').repeats(1..3)).then(last).within(MINUTE);
    assert_eq!(run(2, &letters("aaabbc"), &pattern).rows, [[0, 1, 2, 3, 4, 5]]);
}

#[test]
fn twenty_records_that_all_fit_an_any_loop_reach_the_cap_and_say_so() {
    let pattern = Pattern::starting(is('a').repeats(1..).follows(Follows::Any)).then(is('b')).within(MINUTE);
    let ran = run(3, &letters(&format!("{}b", "a".repeat(20))), &pattern);
    // Thirteen records make 8,191 partial matches, and the fourteenth would double them.
    assert_eq!((ran.rows.len(), ran.dead_letters.len(), ran.state_fields), (10_000, 7, 0));
    let first = &ran.dead_letters[0];
    assert_eq!((first.reason, &*first.record), (Reason::Rejected, r#"[13,"a",13]"#));
    assert!(first.cause.contains("limit of 10000 partial matches, so 6383 more"), "{first}");
}

#[test]
fn a_record_beyond_the_cap_still_ends_and_completes_matches() {
    let anything = Stage::new("start");
    let pattern =
        Pattern::starting(anything).then(no('x')).then(is('b')).within(MINUTE).max_partial_matches(2);
    let ran = run(4, &letters("aaaxab"), &pattern);
    assert_eq!(ran.rows, [[3, 5], [4, 5]]);
    assert_eq!(Vec::from_iter(ran.dead_letters.iter().map(|letter| &*letter.record)), [r#"[2,"a",2]"#]);
}

#[test]
fn equal_times_go_by_split_and_then_by_position() {
    let splits = [vec![(5, 'a', 0), (5, 'b', 1), (5, 'a', 2)], vec![(5, 'b', 3), (5, 'b', 4)]];
    let pattern = Pattern::starting(is('a')).then(is('b').follows(Follows::Next));
    for seed in 0..20 {
        let splits = || Items::in_splits(splits.clone());
        let ran = harness::run(seed, |job| search(job, splits(), pattern.clone()).matches().map(numbers));
        assert_eq!((ran.rows, ran.state_fields), (vec![vec![0, 1], vec![2, 3]], 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_is_stored_once_and_nothing_is_left_when_all_has_expired() {
    let (input, timed_out) = (Items::open(1), Collect::new());
    let pattern = Pattern::starting(is('a').repeats(1..).follows(Follows::Any)).then(is('b')).within(MINUTE);
    let (job, sink) = (Job::new("test"), timed_out.clone());
    search(&job, input.clone(), pattern)
        .timed_out(|partial| partial.map(numbers).write(sink))
        .matches()
        .discard();
    let job = job.start(MemoryStore::new()).await.unwrap();

    input.extend(0, (0..5).map(|number| (7, 'a', number)).chain([(67, '-', 5)]));
    // Five records, each of their 31 subsets, and the record that the watermark has not passed.
    assert_eq!((settled_fields(&job).await, timed_out.records().len()), (5 + 31 + 1, 0));
    input.extend(0, [(68, '-', 6)]);
    assert_eq!((settled_fields(&job).await, timed_out.records().len()), (1, 16));
}

#[test]
fn skipping_drops_partial_matches_without_timing_them_out() {
    let pattern = Pattern::starting(is('a').times(2)).then(is('b')).within(MINUTE).overlap(Overlap::Skip);
    let ran = harness::run(5, |job| {
        let (send, timed_out) = std::sync::mpsc::channel();
        let search = search(job, Items::new(letters("aaaba")), pattern.clone());
        let matches = search.timed_out(move |stream| send.send(stream).unwrap()).matches();
        matches.union(timed_out.recv().unwrap()).map(numbers)
    });
    assert_eq!(Vec::from_iter(std::collections::BTreeSet::from_iter(ran.rows)), [vec![0, 1, 3], vec![4]]);
}

#[test]
fn many_absences_that_end_at_once_are_all_in_time_for_a_window() {
    let pattern = Pattern::starting(is('a')).then(no('b')).within(MINUTE);
    let records = (0..3_000).map(|number| (i64::from(number / 1_000), 'a', number)).chain([(900, '-', 0)]);
    let ran = harness::run(6, |job| {
        let matches = search(job, Items::new(records.clone()), pattern.clone()).matches();
        let windows = matches.key_by(|_| ()).window(Tumbling::seconds(1)).aggregate(count());
        windows.map(|window| (window.window_start, window.value))
    });
    assert_eq!(ran.rows, [60, 61, 62].map(|second| (Timestamp::from_secs(second), 1_000)));
}

#[test]
fn a_mistake_in_a_pattern_is_an_error_before_anything_runs() {
    let a = || Pattern::starting(is('a'));
    let long = (1..64).fold(a(), |pattern, number| pattern.then(Stage::new(format!("s{number}"))));
    for (pattern, words) in [
        (a().then(is('b').repeats(1..)), "`b` repeats without limit, so the pattern needs `within`"),
        (a().then(is('b').follows(Follows::Any)), "needs `within`"),
        (a().then(no('b')), "needs `within`"),
        (a(), "never times out"),
        (a().within(Duration::ZERO), "`within` is zero"),
        (a().max_partial_matches(0), "at least 1"),
        (a().then(is('a')), "comes twice"),
        (a().then(is('b').times(0)), "can take no record"),
        (a().then(no('b').optional()).within(MINUTE), "cannot repeat or be optional"),
        (Pattern::starting(is('a').optional()).then(no('b')).within(MINUTE), "not optional before it"),
        (long, "at most 63"),
    ] {
        let job = Job::new("test");
        search(&job, Items::new([]), pattern).timed_out(|partial| partial.discard()).matches().discard();
        let error = job.check().unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(words), "{error}");
    }
}

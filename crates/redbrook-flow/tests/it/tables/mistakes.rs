//! What is refused before anything runs, and what the steps are called.

use redbrook_flow::{Items, Job, Stream};

use super::input::*;

fn mistake<T: Send + 'static>(build: impl FnOnce(Stream<Record>, Stream<Record>) -> Stream<T>) -> String {
    let job = Job::new("test");
    build(read(&job, &vec![vec![]]), job.read(Items::new([]))).discard();
    job.check().unwrap_err().to_string()
}

#[test]
fn event_times_must_fit_the_step() {
    let key = |record: &Record| record.key;
    for (mistake, words) in [
        (mistake(|timed, plain| timed.interval_join(plain, key, key).inner()), "a join needs event times"),
        (
            mistake(|timed, plain| plain.lookup(table(timed), key).left()),
            "with event times needs event times",
        ),
        (mistake(|timed, plain| table(timed).join(table(plain)).into_stream()), "only one of two joined"),
        (
            mistake(|timed, plain| table(plain).join_on(table(timed), |_, v| Some(*v)).into_stream()),
            "only one",
        ),
        (
            mistake(|timed, plain| timed.lookup(table(plain), key).late_records(Stream::discard).left()),
            "remove `late_records`",
        ),
    ] {
        assert!(mistake.contains(words), "{mistake}");
    }
}

#[test]
fn an_id_names_all_of_a_steps_state() {
    let job = Job::new("test");
    let rows = || table(job.read(Items::new([])));
    rows().join_on(rows(), |_, value| Some(*value)).id("a").group_by(|_, _| ()).count().id("b").expose("c");
    let keyed = job.check().unwrap().stages.into_iter().filter(|stage| stage.partitions.is_some());
    let heads: Vec<_> = keyed.map(|stage| stage.steps[0].clone()).collect();
    assert_eq!(heads, ["a.rows", "a.subscriptions", "a", "b.rows", "b", "c"]);
}

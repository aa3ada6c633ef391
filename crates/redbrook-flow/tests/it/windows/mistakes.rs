use redbrook_flow::trigger::Every;
use redbrook_flow::{Hopping, Tumbling, Windows};

use super::*;

#[test]
fn each_mistake_is_an_error_before_anything_runs() {
    type Build = fn(KeyedStream<u8, Click>) -> WindowedStream<u8, Click>;
    const MINUTE: Duration = Duration::from_secs(60);
    let mistakes: [(Build, &str); 16] = [
        (|keyed| keyed.window(Tumbling::seconds(0)), "size is 0ns"),
        (|keyed| keyed.window(Tumbling::of(Duration::from_micros(1_500))), "whole milliseconds"),
        (|keyed| keyed.window(Tumbling::of(Duration::MAX)), "365,000 days"),
        (|keyed| keyed.window(Hopping::of(MINUTE, Duration::ZERO)), "step is 0ns"),
        (|keyed| keyed.window(Hopping::of(MINUTE, 2 * MINUTE)), "would be in none"),
        (|keyed| keyed.window(Hopping::of(seconds(10_001), seconds(1))), "over 10000"),
        (|keyed| keyed.window(Windows::sessions(Duration::ZERO)), "gap is 0ns"),
        (|keyed| keyed.window(Windows::sessions(MINUTE)).allowed_lateness(MINUTE), "longer max_delay"),
        (|keyed| keyed.window(Windows::count(0)), "count is 0"),
        (|keyed| keyed.window(Windows::count(1)).processing_time(), "can go by processing time"),
        (|keyed| keyed.window(Windows::count(1)).trigger(Every::event_time(MINUTE)), "as they arrive"),
        (|keyed| keyed.window(Windows::global()).late_records(Stream::discard), "no record is late"),
        (|keyed| keyed.window(Windows::global()).trigger(Every::records(0)), "count is 0"),
        (|keyed| keyed.window(Windows::global()).trigger(Every::event_time(Duration::ZERO)), "period is 0ns"),
        (
            |keyed| keyed.window(Windows::global()).trigger(Every::records(1)).trigger(Every::records(2)),
            "two",
        ),
        (
            |keyed| {
                let counted = keyed.window(Windows::count(2)).reduce(|first, _| first);
                counted.map(|result| result.value).key_by(|click| click.key).window(Tumbling::hours(1))
            },
            "needs event times",
        ),
    ];
    for (build, words) in mistakes {
        let job = Job::new("mistake");
        rows(build(Input::at([], 0).keyed(&job))).discard();
        let error = job.check().expect_err(words).to_string();
        assert!(error.contains(words), "{error}");
    }
}

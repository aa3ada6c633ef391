use redbrook_core::{ErrorKind, Timestamp};
use redbrook_flow::process::{Declarations, Timer};
use redbrook_flow::{Collect, Data, Items, Job, JobHandle, Stream, Ttl};
use serde::{Deserialize, Serialize};

use super::{Live, Record, mistake, secs, sorted, timed};
use crate::harness::{NOW, run, try_run};

#[derive(Default, Serialize, Deserialize)]
struct Old {
    visits: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct New {
    #[serde(default)]
    points: u32,
    visits: u32,
}

/// Leaves two visits of key 1 in the state `user`.
async fn visited() -> Live<(u32, u32)> {
    let live = Live::new(1);
    let mut declare = Declarations::new();
    let user = declare.value::<Old>("user");
    let count = move |records: Stream<Record>| {
        records.key_by(|r| r.0).process(declare).each(move |_, cx| {
            user.update(cx, |user| user.visits += 1);
            Ok(())
        })
    };
    let job = live.start(count).await;
    live.feed(&job, [(1, 0, 0), (1, 0, 0)]).await;
    job.stop().await.unwrap();
    live
}

async fn start_idle<U: Data + Clone>(live: &Live<U>, declare: Declarations) -> JobHandle {
    live.start(|records| records.key_by(|r| r.0).process(declare).each(|_, _| Ok(()))).await
}

#[tokio::test(start_paused = true)]
async fn across_a_restart_a_struct_gains_a_field_and_declarations_move() {
    let live = visited().await;
    let mut declare = Declarations::new();
    declare.list::<u8>("ahead");
    let user = declare.value::<New>("user");
    let count = move |records: Stream<Record>| {
        records.key_by(|r| r.0).process(declare).each(move |_, cx| {
            let user =
                user.update(cx, |user| (user.visits, user.points) = (user.visits + 1, user.points + 5));
            cx.emit((user.visits, user.points));
            Ok(())
        })
    };
    live.feed(&live.start(count).await, [(1, 0, 0)]).await;
    assert_eq!(live.rows.records(), [(3, 5)]);
}

#[tokio::test(start_paused = true)]
async fn state_that_is_undeclared_or_unreadable_stops_the_job_until_it_is_discarded() {
    let live = visited().await;
    let mut retyped = Declarations::new();
    retyped.value::<String>("user");
    for (declare, words) in [(Declarations::new(), "does not declare"), (retyped, "cannot be read")] {
        let error = start_idle(&live, declare).await.wait().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert!(error.to_string().contains("value user") && error.to_string().contains(words), "{error}");
    }
    let mut declare = Declarations::new();
    declare.discard("user");
    assert_eq!(live.feed(&start_idle(&live, declare).await, [(1, 0, 0)]).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_huge_list_is_cleared_or_expires_over_many_commits() {
    const ITEMS: u64 = 50_000;
    for last in [(1, 0, 0), (2, 200, 0)] {
        let live = Live::<()>::new(1);
        let mut declare = Declarations::new();
        let list = declare.list_with_ttl("list", Ttl::event_time(secs(100)));
        let build = move |records: Stream<Record>| {
            records.key_by(|r| r.0).process(declare).each(move |&(_, _, n), cx| {
                (0..n).for_each(|item| list.push(cx, &item));
                if n == 0 {
                    list.clear(cx);
                }
                Ok(())
            })
        };
        // This budget keeps a commit to 128 kB, which is about 10,000 removals.
        let job = live.start_as(Job::new("test").memory(1 << 20), build).await;
        assert_eq!(live.feed(&job, (0..ITEMS / 250).map(|_| (1, 0, 250))).await, ITEMS);
        let commits =
            || job.status().tasks.iter().filter(|t| t.split.is_none()).map(|t| t.commits).max().unwrap();
        let before = commits();
        assert_eq!(live.feed(&job, [last]).await, 0);
        assert!(commits() - before >= ITEMS / 11_000);
    }
}

#[tokio::test(start_paused = true)]
async fn the_clock_fires_timers_and_expires_state_and_the_end_fires_the_rest() {
    let live = Live::new(1);
    let mut declare = Declarations::new();
    let seen = declare.set_with_ttl::<u8>("seen", Ttl::processing_time(secs(15)));
    let build = move |records: Stream<Record>| {
        records.key_by(|r| r.0).process(declare).each_with_timers(
            move |record, cx| {
                seen.insert(cx, &record.2);
                cx.set_timer(Timer::processing_time(NOW + secs(10)));
                Ok(())
            },
            move |timer, cx| {
                cx.emit((timer.time.since(NOW).as_secs(), cx.now().since(NOW).as_secs(), seen.len(cx)));
                cx.set_timer(Timer::processing_time(timer.time + secs(10)));
                Ok(())
            },
        )
    };
    let job = live.start(build).await;
    assert_eq!(live.feed(&job, [(1, 0, 7), (1, 0, 8)]).await, 3);
    live.rows.wait_for(2).await;
    live.input.close();
    job.wait().await.unwrap();
    assert_eq!(live.rows.records(), [(10, 10, 2), (20, 20, 0), (30, 20, 0)]);
}

#[test]
fn a_rejected_record_or_timer_leaves_nothing_in_a_side_output() {
    let odd = Collect::new();
    let ran = run(1, |job| {
        let (mut declare, sink) = (Declarations::new(), odd.clone());
        let odd = declare.side_output(|odd| odd.write(sink));
        timed(job, Items::new((1..=4).map(|n| (0, 0, n)))).key_by(|r| r.0).process(declare).each(
            move |&(_, _, n), cx| {
                if n % 2 == 1 {
                    odd.emit(cx, n.to_string())
                } else {
                    cx.emit(n)
                }
                cx.set_timer(Timer::event_time(Timestamp::from_secs(9)));
                if n == 3 { Err("three".into()) } else { Ok(()) }
            },
        )
    });
    assert_eq!((sorted(ran.rows), odd.records()), (vec![2, 4], vec!["1".to_owned()]));
    let [record, timer] = &ran.dead_letters[..] else { panic!("{:?}", ran.dead_letters) };
    assert_eq!((&*record.cause, &*record.record), ("three", "[0,0,3]"));
    assert!(timer.cause.contains("on_timer") && timer.record.contains("1970-01-01T00:00:09Z"), "{timer:?}");
}

#[test]
fn timers_that_never_stop_fail_the_job_instead_of_hanging_it() {
    let outcome = try_run::<()>(1, |job| {
        let next = |time| Timer::event_time(time + secs(1));
        timed(job, Items::new([(0, 0, 0)])).key_by(|r| r.0).process(Declarations::new()).each_with_timers(
            move |_, cx| {
                cx.set_timer(next(cx.event_time()));
                Ok(())
            },
            move |timer, cx| {
                cx.set_timer(next(timer.time));
                Ok(())
            },
        )
    });
    assert!(outcome.err().unwrap().to_string().contains("input_has_ended"));
}

#[test]
fn a_handle_of_another_step_fails_the_job() {
    let outcome = try_run::<()>(1, |job| {
        let foreign = Declarations::new().value("foreign");
        let keyed = job.read(Items::new([1])).key_by(|&n| n);
        keyed.process(Declarations::new()).each(move |n, cx| {
            foreign.set(cx, n);
            Ok(())
        })
    });
    assert!(outcome.err().unwrap().to_string().contains("a handle of another step"));
}

#[test]
fn mistakes_are_refused() {
    let with = |declare: fn(&mut Declarations)| {
        let mut declarations = Declarations::new();
        declare(&mut declarations);
        mistake::<()>(|r| r.key_by(|r| r.0).process(declarations).each(|_, _| Ok(())))
    };
    assert!(with(|d| _ = (d.value::<u8>("a"), d.list::<u8>("a"))).contains("declared twice"));
    assert!(with(|d| _ = d.value::<u8>("")).contains("the name of a state"));
    assert!(with(|d| _ = d.set_with_ttl::<u8>("a", Ttl::processing_time(secs(0)))).contains("is 0ns"));
    assert!(with(|d| _ = d.set_with_ttl::<u8>("a", Ttl::event_time(secs(1)))).contains("needs event times"));
}

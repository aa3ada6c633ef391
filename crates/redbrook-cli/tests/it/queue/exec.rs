use std::collections::BTreeSet;
use std::io::Read;
use std::process::Stdio;

use redbrook_testkit::{Cluster, Server, eventually_blocking};

use super::{Site, numbers};
use crate::support::{Desk, Running};

/// Says that it has started, and waits for the file `go` for as long as its folder is there.
const GATED: &str = "echo started; while [ ! -e go ] && [ -d \"$PWD\" ]; do sleep 0.01; done; cat";

#[test]
fn plain_entries_are_consumed_and_reach_the_command_only_on_its_input() {
    let site = Site::new();
    let payload = "$(touch made) `touch made`; 'secret\"\n";
    let add = ["XADD", "t", "7-1", "data", payload, "key", "a b\0é", "lang", "en", "q", "x=1&y"];
    site.server.query::<()>(&add);
    site.server.query::<()>(&["XADD", "t", "7-2", "shop", "north", "cents", "250"]);
    let script = "cat > $REDBROOK_ID; env > $REDBROOK_ID.env; echo \"$0 $*\" >> $REDBROOK_ID.env";
    site.consume_all("t", script).exited(0).said(&["2 acknowledged"]);

    assert_eq!(site.desk.read("7-1"), payload);
    assert_eq!(site.desk.read("7-2"), r#"{"shop":"north","cents":"250"}"#);
    let seen = site.desk.read("7-1.env");
    assert!(!seen.contains("touch made") && !site.desk.path("made").exists());
    for pair in [
        "ATTEMPT=1",
        "TOPIC=t",
        "GROUP=g",
        "PARTITION=0",
        "KEY=a%20b%00%C3%A9",
        "HEADERS=lang=en&q=x%3D1%26y",
    ] {
        assert!(seen.contains(&format!("REDBROOK_{pair}\n")), "{pair}");
    }
    assert!(!site.desk.read("7-2.env").contains("REDBROOK_KEY"));
    assert_eq!(site.server.query::<(u64, (), (), ())>(&["XPENDING", "t", "g"]).0, 0);
}

#[test]
fn the_exit_status_decides() {
    let site = Site::new();
    site.send("t", "good\nbad\nflaky\nbroken\nkilled\n").exited(0);
    let script = r#"what=$(cat); echo "$what $REDBROOK_ATTEMPT"
        case $what in
            bad) echo 'no such shop' >&2; exit 65;;
            flaky) [ $REDBROOK_ATTEMPT = 2 ];;
            broken) exit 3;;
            killed) kill -KILL $$;;
        esac"#;
    let ended = site
        .consume_all("t --max-attempts 3 --backoff 5ms --json", script)
        .exited(3)
        .said(&["no such shop\n"]);
    let mut calls: Vec<_> = ended.stdout.lines().collect();
    calls.sort_unstable();
    let expected = "bad 1,broken 1,broken 2,broken 3,flaky 1,flaky 2,good 1,killed 1,killed 2,killed 3";
    assert_eq!(calls.join(","), expected);
    let summary = ended.summary();
    assert_eq!([&summary["acked"], &summary["retried"], &summary["dead_lettered"]], [2, 5, 3]);

    let causes = BTreeSet::from_iter(site.column("dlq list t --group g", "cause"));
    let expected = ["exit status 3", "exit status 65: no such shop", "signal: 9 (SIGKILL)"];
    assert_eq!(causes, expected.map(|end| format!("the command ended with {end}")).into());
}

#[test]
fn a_large_payload_may_be_read_or_ignored() {
    let site = Site::new();
    for _ in 0..2 {
        site.send("t --whole", vec![b'x'; 3 << 20]).exited(0);
    }
    let ended = site.consume_all("t", "if [ -e seen ]; then wc -c; else touch seen; fi").exited(0);
    assert_eq!(ended.said(&["2 acknowledged"]).stdout.trim(), (3 << 20).to_string());
}

#[test]
fn a_new_group_starts_where_it_is_told() {
    let site = Site::new();
    for topic in ["first", "after", "last"] {
        for (id, payload) in [("1-0", "a"), ("2-0", "b")] {
            site.server.query::<()>(&["XADD", topic, id, "data", payload]);
        }
    }
    for (arguments, handled) in
        [("first", "ab"), ("after --start 1-0", "b"), ("last --start end", ""), ("missing", "")]
    {
        assert_eq!(site.consume_all(arguments, "cat").exited(0).stdout, handled);
    }
    assert_eq!(site.consume_all("first --start beginning", "cat").exited(0).stdout, "");
}

#[test]
fn a_signal_lets_running_commands_finish_and_gives_the_rest_back() {
    for signal in ["INT", "TERM"] {
        let site = Site::new();
        site.send("t", numbers(6)).exited(0);
        let mut consumer = site.consumer("t --concurrency 2 --claim-after 1h --json", GATED);
        consumer.wait_for("two commands", |consumer| consumer.stdout().lines().count() == 2);
        consumer.signal(signal);
        consumer.wait_for("the stop", |consumer| consumer.stderr().contains("stopping"));
        site.desk.write("go", "");
        let summary = consumer.wait().exited(0).summary();
        assert!(summary["outcome"] == "stopped" && summary["acked"] == 2, "{summary}");
        let rest = site.consume_all("t --claim-after 1h", "echo $(cat) $REDBROOK_ATTEMPT").exited(0);
        assert_eq!(BTreeSet::from_iter(rest.stdout.lines()), ["3 1", "4 1", "5 1", "6 1"].into());
    }
}

#[test]
fn a_command_that_is_cut_short_is_killed_with_all_that_it_started() {
    let cases = [
        ("--timeout 1s --max-attempts 1 --until-empty", 0, 3, "timed out"),
        ("--stop-deadline 1s", 1, 0, "1 interrupted"),
        ("", 2, 1, "stopped at once"),
    ];
    for (flags, signals, status, words) in cases {
        let site = Site::new();
        site.send("t", "slow").exited(0);
        let mut command = site.desk.command(&site.at(&format!("consume t --group g {flags}")));
        command.args(["--exec", "sleep 600 & touch started; wait"]);
        let mut consumer = Running::start(&mut command, Some(Stdio::piped()));
        eventually_blocking("the command", || site.desk.path("started").exists());
        for _ in 0..signals {
            consumer.signal("TERM");
            eventually_blocking("the stop", || consumer.stderr().contains("stopping"));
        }
        // The pipe ends only when every process that has it does.
        let mut output = consumer.child.stdout.take().unwrap();
        let reader = std::thread::spawn(move || output.read_to_end(&mut Vec::new()));
        consumer.wait().exited(status).said(&[words]);
        eventually_blocking("the command's child to end", || reader.is_finished());
    }
}

#[test]
fn a_killed_consumers_message_is_claimed() {
    let site = Site::new();
    site.send("t", "one").exited(0);
    let mut doomed = site.consumer("t --claim-after 300ms", GATED);
    doomed.wait_for("its command", |doomed| !doomed.stdout().is_empty());
    doomed.kill();
    let heir = site.consume_all("t --claim-after 300ms", "echo $(cat) $REDBROOK_ATTEMPT").exited(0);
    assert_eq!(heir.stdout, "one 2\n");
}

#[test]
fn a_key_keeps_its_order_through_a_retry() {
    let site = Site::new();
    site.send("t --key ann", numbers(3)).exited(0);
    let script = "[ $REDBROOK_ATTEMPT = 2 ] && cat";
    let ended = site.consume_all("t --order key --concurrency 3 --backoff 5ms", &format!("echo -; {script}"));
    assert_eq!(ended.exited(0).stdout, "-\n-\n1-\n-\n2-\n-\n3");
}

#[test]
fn the_first_topic_goes_first_unless_it_has_a_weight() {
    for (flags, handled) in [("", "uuuubb"), ("--weight 2", "uubuub")] {
        let site = Site::new();
        site.send("bulk", "b\nb").exited(0);
        site.send("urgent", "u\nu\nu\nu").exited(0);
        assert_eq!(site.consume_all(&format!("urgent bulk {flags}"), "cat").exited(0).stdout, handled);
    }
}

#[test]
fn a_consumer_outlasts_its_server() {
    let mut site = Site { server: Server::builder().durable().start(), desk: Desk::new() };
    site.send("t", numbers(3)).exited(0);
    let mut consumer = site.consumer("t --until-empty", GATED);
    consumer.wait_for("its command", |consumer| !consumer.stdout().is_empty());
    site.server.kill();
    site.desk.write("go", "");
    consumer.wait_for("a warning", |consumer| consumer.stderr().contains("will keep trying"));
    site.server.restart();
    assert_eq!(consumer.wait().exited(0).stdout.replace("started\n", ""), "123");
}

#[test]
fn several_topics_are_consumed_on_a_cluster() {
    let (cluster, desk) = (Cluster::start(), Desk::new());
    let at = |arguments: &str| format!("queue {arguments} --broker {}", cluster.url());
    desk.run(&at("create bulk --partitions 5")).exited(0);
    for topic in ["urgent", "bulk"] {
        let mut sender = desk.start(&at(&format!("send {topic}")));
        sender.send(numbers(10));
        sender.finish().exited(0);
    }
    let ended =
        desk.run(&at("consume urgent bulk --weight 3 --group g --exec false --max-attempts 1 --until-empty"));
    ended.exited(3).said(&["20 dead-lettered"]);
    assert_eq!(desk.run(&at("dlq replay bulk --group g")).exited(0).stdout, "10 replayed\n");
    desk.run(&at("consume bulk --group g --exec true --until-empty")).exited(0).said(&["10 acknowledged"]);
    assert_eq!(desk.run(&at("topics")).exited(0).stdout, "bulk\nurgent\n");
}

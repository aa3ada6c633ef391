use super::Site;

#[test]
fn a_mistake_is_named_and_takes_no_message() {
    let site = Site::new();
    site.send("t", "one").exited(0);
    let mistakes = [
        ("", "--exec"),
        ("--exec=", "--exec is empty"),
        ("--exec true --http x", "cannot be used with"),
        ("--http localhost:8080", "http://"),
        ("--exec true --header a=b", "cannot be used with"),
        ("--exec true --concurrency 0", "the concurrency is 0"),
        ("--exec true --concurrency 4 --prefetch 2", "the prefetch is 2"),
        ("--exec true --max-attempts 0", "0 attempts"),
        ("--exec true --backoff 0", "above zero"),
        ("--exec true --backoff 5", "such as 250ms"),
        ("--exec true --backoff 2s --max-backoff 1s", "at most the longest"),
        ("--exec true --claim-after 0", "claim_after is 0"),
        ("--exec true --start yesterday", "beginning, end"),
        ("--exec true --start 1-x", "1-x"),
        ("--exec true --weight 2", "--weight"),
        ("--exec true --dead-letters t", "its own dead letters"),
        ("--exec true --dead-letters-max-len 0", "is 0"),
        ("--exec true --dead-letters-max-age 0", "is 0"),
    ];
    for (flags, words) in mistakes {
        site.run(&format!("consume t --group g --until-empty {flags}")).exited(2).said(&[words]);
    }
    site.run("create t --partitions 0").exited(2).said(&["from 1 to 1024"]);
    site.run("stop t").exited(2).said(&["--group"]);
    site.run("peek t --after x").exited(2).said(&["--after"]);
    site.send("t --header data=x", "two").exited(2).said(&["no header can be named data"]);
    assert_eq!(site.consume_all("t", "cat").exited(0).stdout, "one");
}

#[test]
fn a_broker_that_is_wrong_or_down_is_an_error_at_once() {
    let mut site = Site::new();
    site.server.kill();
    let address = site.server.address();
    for command in ["send t", "consume t --group g --exec true", "dlq list t --group g", "topics"] {
        let run = |broker: &str| site.desk.run(&format!("queue {command} --broker {broker}"));
        let down =
            run(&format!("redis://me:secret@{address}")).exited(1).said(&["--broker", &address.to_string()]);
        assert!(!down.stderr.contains("secret"));
        run("memory").exited(2).said(&["--broker", "redis://"]);
        run(&address.to_string()).exited(2).said(&["--broker", "redis://"]);
    }
}

#[test]
fn the_prefix_and_the_leave_to_evict_apply() {
    let site = Site::new();
    site.server.query::<()>(&["CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru"]);
    site.send("t", "one").exited(2).said(&["--allow-eviction"]);
    site.consume_all("t", "true").exited(2).said(&["--allow-eviction"]);

    let flags = "--allow-eviction --prefix shop";
    site.send(&format!("t {flags}"), "one").exited(0);
    site.consume_all(&format!("t {flags}"), "exit 65").exited(3);
    assert_eq!(site.rows(&format!("dlq list t --group g {flags}")).len(), 1);
    let keys: Vec<String> = site.server.query(&["KEYS", "*"]);
    assert!(keys.len() > 1 && keys.iter().all(|key| key == "t" || key.starts_with("shop:")), "{keys:?}");
}

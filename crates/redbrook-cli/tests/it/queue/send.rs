use redbrook::redis::queue::partition_of;

use super::{Site, numbers};

#[test]
fn lines_are_the_same_however_the_file_was_saved() {
    let site = Site::new();
    let text = "one\n twö \n\nthree";
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (topic, input) in [("bare", text.into()), ("windows", windows.into_bytes()), ("utf16", utf16)] {
        let ended = site.send(topic, input).exited(0).said(&["3 sent, 1 empty and skipped"]);
        assert_eq!(ended.stdout, "");
        let expected = ["one", " twö ", "three"].map(|line| vec![b"data".to_vec(), line.into()]);
        assert_eq!(site.entries(topic), expected, "{topic}");
    }
    site.send("nothing", "").exited(0).said(&["0 sent"]);
}

#[test]
fn bytes_that_are_not_text_stay_as_they_are() {
    let site = Site::new();
    site.send("lines --keep-empty", b"caf\xe9\0\n\n").exited(0);
    assert_eq!(site.payloads("lines"), [&b"caf\xe9\0"[..], b""]);
    site.send("whole --whole", b"\xff\xfea\r\nb\n").exited(0);
    assert_eq!(site.payloads("whole"), [b"\xff\xfea\r\nb\n"]);
    assert_eq!(site.column("peek whole", "payload_base64"), ["//5hDQpiCg=="]);
}

#[test]
fn a_long_input_arrives_in_order_and_a_named_one_only_once() {
    let site = Site::new();
    site.send("t --dedupe monday", numbers(3000)).exited(0).said(&["3000 sent"]);
    let again =
        site.send("t --dedupe monday --json", numbers(5000)).exited(0).said(&["2000 sent, 3000 sent before"]);
    assert_eq!(site.payloads("t"), numbers(5000).lines().map(str::as_bytes).collect::<Vec<_>>());
    let ids: Vec<_> = again.rows().iter().map(|row| row["id"].as_str().unwrap().to_owned()).collect();
    assert_eq!(ids, site.column("peek t --limit 5000", "id"));
}

#[test]
fn keys_choose_partitions_and_a_line_without_one_is_rejected() {
    let site = Site::new();
    site.run("create t --partitions 4").exited(0);
    let input = "{\"who\":\"ann\"}\nnot json\n{\"who\":12345678901234567890123}\n{\"who\":null}\n{}\n";
    let ended = site.send("t --key-field who --header lang=en --json", input).exited(3);
    let ended =
        ended.said(&["line 2: rejected", "line 4: rejected", "line 5: rejected", "2 sent, 3 rejected"]);
    assert_eq!(ended.rows().len(), 2);
    for (row, key) in ended.rows().iter().zip(["ann", "12345678901234567890123"]) {
        assert_eq!(row["partition"], partition_of(key, 4));
        let fields = ["key", key, "lang", "en"].map(|field| field.as_bytes().to_vec());
        assert!(site.entries(&format!("t:{}", row["partition"])).iter().any(|entry| entry[2..] == fields));
    }
    site.send("u --dedupe-field id", "{\"id\":1}\n{\"id\":1}\n").exited(0).said(&["1 sent, 1 sent before"]);
}

#[test]
fn a_delayed_message_comes_when_it_is_due() {
    let site = Site::new();
    site.send("t --at 2999-01-01T00:00:00Z", "never").exited(0);
    site.send("t --delay 1h", "later").exited(0);
    site.send("t --delay 50ms", "soon").exited(0);
    let mut consumer = site.consumer("t", "cat");
    consumer.wait_for("the message", |consumer| consumer.stdout() == "soon");
    assert_eq!(site.column("stats t", "delayed"), ["2"]);
}

#[test]
fn a_line_goes_at_once_and_an_open_input_does_not_hide_the_end() {
    let site = Site::new();
    let mut sender = site.start("send t --json");
    sender.send("1\n");
    sender.wait_for("its id", |sender| !sender.stdout().is_empty());
    sender.signal("INT");
    sender.wait().exited(1).said(&["1 sent", "after line 1"]);

    site.server.query::<()>(&["SET", "taken", "text"]);
    let mut sender = site.start("send taken");
    sender.send("one\n");
    sender.wait().exited(1).said(&["0 sent, 1 not confirmed", "line 1", "taken"]);
}

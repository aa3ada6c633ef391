use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use redis::Value;

use super::*;
use crate::{ErrorKind, Result};

fn line(marker: char, body: impl std::fmt::Display) -> Vec<u8> {
    format!("{marker}{body}\r\n").into_bytes()
}

fn string(marker: char, body: &[u8]) -> Vec<u8> {
    [&line(marker, body.len()), body, b"\r\n"].concat()
}

fn reply() -> impl Strategy<Value = Vec<u8>> {
    let scalar = prop_oneof![
        "[ -~]{0,12}".prop_map(|text| line('+', text)),
        any::<i64>().prop_map(|integer| line(':', integer)),
        any::<i128>().prop_map(|integer| line('(', integer)),
        prop_oneof![any::<f64>(), Just(f64::INFINITY)].prop_map(|double| line(',', format!("{double:e}"))),
        vec(prop_oneof![any::<u8>(), Just(b'\r'), Just(b'\n')], 0..20).prop_map(|bytes| string('$', &bytes)),
        "(txt|mkd|csv):[ -~\r\n]{0,12}".prop_map(|text| string('=', text.as_bytes())),
        "#t|#f|_|\\$-1|\\*-1|\\+OK".prop_map(|text| format!("{text}\r\n").into_bytes()),
    ];
    scalar.prop_recursive(4, 40, 6, |inner| {
        let pairs =
            || vec((inner.clone(), inner.clone()).prop_map(|(name, value)| [name, value].concat()), 0..3);
        let aggregate = |marker, items: Vec<Vec<u8>>| [line(marker, items.len()), items.concat()].concat();
        prop_oneof![
            vec(inner.clone(), 0..6).prop_map(move |items| aggregate('*', items)),
            vec(inner.clone(), 0..6).prop_map(move |items| aggregate('~', items)),
            pairs().prop_map(move |pairs| aggregate('%', pairs)),
            (pairs(), inner.clone()).prop_map(move |(pairs, data)| [aggregate('|', pairs), data].concat()),
        ]
    })
}

fn frames<'a>(pieces: impl IntoIterator<Item = &'a [u8]>, limit: usize) -> Result<Vec<Vec<u8>>> {
    let (mut framer, mut buffer, mut frames) = (Framer::new(limit), Vec::new(), Vec::new());
    for piece in pieces {
        buffer.extend_from_slice(piece);
        while let Some(length) = framer.advance(&buffer)? {
            frames.push(buffer.drain(..length).collect());
        }
    }
    Ok(frames)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn replies_split_at_any_byte_parse_alike(mut replies in vec(reply(), 1..4)) {
        replies.extend([line('-', "ERR no"), string('!', b"ERR\r\nno"), b">2\r\n+note\r\n:1\r\n".to_vec()]);
        let stream = replies.concat();
        for cut in 0..stream.len() {
            prop_assert_eq!(&frames([&stream[..cut], &stream[cut..]], usize::MAX)?, &replies);
        }
        prop_assert_eq!(frames(stream.chunks(1), usize::MAX)?, replies);
    }

    #[test]
    fn values_agree_with_an_independent_parser(reply in reply()) {
        prop_assert_eq!(decode::<Value>(&reply)?, redis::parse_redis_value(&reply)?);
        let mut cursor = Cursor::new(&reply);
        cursor.skip()?;
        prop_assert!(cursor.rest().is_empty());
    }

    #[test]
    fn damaged_replies_fare_alike_however_they_arrive(
        mut reply in reply(),
        place in any::<prop::sample::Index>(),
        byte in any::<u8>(),
    ) {
        *place.get_mut(&mut reply) = byte;
        let whole = frames([&reply[..]], usize::MAX);
        prop_assert_eq!(&whole, &frames(reply.chunks(1), usize::MAX));
        for frame in whole.unwrap_or_default() {
            prop_assert_eq!(Cursor::new(&frame).skip(), Ok(()));
        }
    }
}

#[test]
fn malformed_replies_are_named() {
    for (reply, problem) in [
        ("HTTP/1.1 400", "no RESP type"),
        ("+OK\n", "without CRLF"),
        ("$2\r\nabc\r\n", "longer than its stated length"),
        ("$\r\n", "a length"),
        ("*-2\r\n", "a length"),
        ("*99999999999999999999999\r\n", "a length"),
        (":9223372036854775808\r\n", "an integer"),
        ("#x\r\n", "misspelt"),
        ("=2\r\nab\r\n", "no format"),
    ] {
        let error = frames([reply.as_bytes()], usize::MAX).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Protocol);
        assert!(error.message().contains(problem), "{reply:?}: {error}");
    }
}

#[test]
fn oversized_replies_are_refused_before_they_arrive() {
    let endless_line = format!("+{}", "x".repeat(100));
    for start in
        ["$100\r\n", "*40\r\n", "%18446744073709551615\r\n", "$18446744073709551615\r\n", &endless_line]
    {
        let error = frames(start.as_bytes().chunks(7), 100).unwrap_err();
        assert!(error.message().contains("over the limit of 100"), "{start:?}: {error}");
    }
    assert_eq!(frames([&string('$', &[0; 93])[..]], 100).unwrap()[0].len(), 100);
}

#[test]
fn the_framer_never_looks_back() {
    for (start, end) in [("*2\r\n$1\r\na\r\n", ":1\r\n"), ("+a long status", " line")] {
        let mut framer = Framer::new(usize::MAX);
        assert_eq!(framer.advance(start.as_bytes()), Ok(None));
        // Reading the first piece again would now fail.
        let buffer = "\n".repeat(start.len()) + end;
        assert_eq!(framer.advance(buffer.as_bytes()), Ok(end.ends_with('\n').then_some(buffer.len())));
    }
}

#[test]
fn deep_nesting_is_an_error_for_values_only() {
    let reply = "*1\r\n".repeat(100_000) + ":1\r\n";
    assert_eq!(frames([reply.as_bytes()], usize::MAX).unwrap().len(), 1);
    assert_eq!(decode::<Value>(reply.as_bytes()).unwrap_err().kind(), ErrorKind::Decode);
}

#[test]
fn the_cursor_passes_over_attributes_and_names_surprises() {
    let mut cursor = Cursor::new(b"|1\r\n+ttl\r\n:3\r\n*4\r\n_\r\n$1\r\na\r\n:5\r\n-OOM full\r\n");
    assert_eq!(cursor.array(), Ok(4));
    assert_eq!(cursor.optional_bytes(), Ok(None));
    assert_eq!(cursor.optional_bytes(), Ok(Some(&b"a"[..])));
    assert_eq!(cursor.bytes().unwrap_err().message(), "expected a string in the reply, found Integer(5)");
    assert_eq!(cursor.integer().unwrap_err().code(), Some("OOM"));
    assert_eq!(cursor.token().unwrap_err().kind(), ErrorKind::Decode);
}

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use redbrook_client::resp::{self, Cursor, Token};
use redbrook_client::{Client, Command, ErrorKind, Outcome, Protocol, Push, Script, Value};
use redbrook_testkit::Server;

use crate::support::*;

async fn connected() -> (Server, Client) {
    let server = Server::builder().args(["--enable-debug-command", "yes"]).start();
    let client = Client::connect(&server.url()).await.unwrap();
    (server, client)
}

#[tokio::test]
async fn any_bytes_make_the_round_trip() {
    let (_server, client) = connected().await;
    let key = b"k\r\n\0\xff";
    let value: Vec<u8> = (0..5_000_000u32).map(|index| index as u8).collect();
    client.call::<()>(Command::new("SET").key(key).arg(&value)).await.unwrap();
    assert!(client.call::<Vec<u8>>(Command::new("GET").key(key)).await.unwrap() == value);
    assert!(client.dedicated().call::<Vec<u8>>(Command::new("GET").key(key)).await.unwrap() == value);
    assert_eq!(client.call::<Option<String>>(command("GET @missing")).await, Ok(None));
}

#[tokio::test]
async fn the_parts_of_a_payload_are_one_argument_on_either_kind_of_connection() {
    let (_server, client) = connected().await;
    let long = Bytes::from_iter((0..3_000_000u32).map(|index| (index % 251) as u8));
    let many = Vec::from_iter((0..2_000).map(|start| long.slice(start..start + 20)));
    for parts in [vec![], vec!["a".into(), "b".into()], vec![long.clone(), "".into(), long.slice(7..)], many]
    {
        let mut echo = Script::new("return ARGV").command().key("key").arg("before");
        echo.push_payload(parts.clone());
        echo.push_payload(parts.clone());
        let echo = echo.arg("after");
        let expected = [b"before".to_vec(), parts.concat(), parts.concat(), b"after".to_vec()];
        assert!(client.call::<Vec<Vec<u8>>>(&echo).await.unwrap() == expected);
        assert!(client.dedicated().call::<Vec<Vec<u8>>>(&echo).await.unwrap() == expected);
    }
}

#[tokio::test]
async fn answered_errors_name_the_node_and_the_code() {
    let (server, client) = connected().await;
    client.call::<()>(command("SET @k text")).await.unwrap();
    let error =
        assert_fails(client.call::<()>(command("LPUSH @k 1")).await, ErrorKind::Server, Outcome::Answered);
    assert_eq!((error.code(), error.node()), (Some("WRONGTYPE"), Some(&address(&server))));
    assert!(!error.is_transient());
    assert_says(
        &assert_fails(client.call::<i64>(command("GET @k")).await, ErrorKind::Decode, Outcome::Answered),
        "i64",
    );
}

#[tokio::test]
async fn every_resp3_type_is_read() {
    let (_server, client) = connected().await;
    let mut pushes = client.pushes();
    for (name, token) in [
        ("string", Token::Bulk(b"Hello World")),
        ("integer", Token::Integer(12345)),
        ("double", Token::Double("3.141".parse().unwrap())),
        ("bignum", Token::BigNumber(b"1234567999999999999999999999999999999")),
        ("null", Token::Null),
        ("array", Token::Array(3)),
        ("set", Token::Set(3)),
        ("map", Token::Map(3)),
        ("attrib", Token::Bulk(b"Some real reply following the attribute")),
        ("verbatim", Token::Verbatim { format: b"txt", text: b"This is a verbatim\nstring" }),
        ("true", Token::Boolean(true)),
        ("push", Token::Bulk(b"Some real reply following the push reply")),
    ] {
        let reply = client.call_raw(Command::new("DEBUG").arg(("PROTOCOL", name))).await.unwrap();
        assert_eq!(Cursor::new(&reply).token(), Ok(token));
        assert_eq!(resp::decode::<Value>(&reply).unwrap(), redis::parse_redis_value(&reply).unwrap());
    }
    assert!(matches!(next(&mut pushes).await, Push::Received { kind, .. } if kind == "server-cpu-usage"));
}

#[tokio::test]
async fn both_protocols_give_the_same_values() {
    let server = Server::start();
    server.query::<()>(&["HSET", "hash", "field", "1.5"]);
    for (protocol, header) in [(Protocol::Resp2, Token::Array(2)), (Protocol::Resp3, Token::Map(1))] {
        let mut config = config(&server.url());
        config.protocol = protocol;
        let (client, _) = start(config).await;
        let reply = client.call_raw(command("HGETALL @hash")).await.unwrap();
        assert_eq!(Cursor::new(&reply).peek(), Ok(header));
        assert_eq!(Cursor::new(&reply).map(), Ok(1));
        assert_eq!(resp::decode(&reply), Ok(HashMap::from([("field".to_owned(), 1.5)])));
    }
}

#[tokio::test]
async fn concurrent_calls_share_writes_and_get_their_own_replies() {
    let (server, client) = connected().await;
    let reads_before = statistic(&server, "total_reads_processed:");
    let calls = (0..2000).map(|number| {
        tokio::spawn({
            let client = client.clone();
            async move { client.call::<u32>(Command::new("ECHO").arg(number)).await.unwrap() }
        })
    });
    assert!(try_join_all(calls).await.unwrap().into_iter().eq(0..2000));
    let reads = statistic(&server, "total_reads_processed:") - reads_before;
    assert!(reads < 500, "{reads} reads");
}

#[tokio::test(flavor = "multi_thread")]
async fn callbacks_keep_their_order_even_from_a_plain_thread() {
    let (_server, client) = connected().await;
    let (results, received) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for number in 1..=1000 {
            let results = results.clone();
            client.call_then::<i64>(incr("n"), move |result| results.send((number, result)).unwrap());
        }
    });
    assert_eq!(received.iter().filter(|(number, result)| *result == Ok(*number)).count(), 1000);
}

#[tokio::test]
async fn a_pipeline_reports_each_command() {
    let (_server, client) = connected().await;
    assert_eq!(
        client.pipeline([incr("a"), incr("b"), command("ECHO hi")]).await,
        Ok((1, 1, "hi".to_owned()))
    );
    assert_eq!(client.pipeline::<Vec<i64>>([]).await, Ok(vec![]));

    let commands = [incr("a"), command("LPOP @a"), incr("a")];
    let results = client.pipeline_raw(&commands).await;
    assert_eq!(results[1].as_ref().unwrap_err().code(), Some("WRONGTYPE"));
    assert_eq!(results[2].as_deref(), Ok(&b":3\r\n"[..]));
    assert_fails(client.pipeline::<()>(&commands).await, ErrorKind::Server, Outcome::Answered);
}

#[tokio::test]
async fn a_transaction_runs_whole_or_not_at_all() {
    let (_server, client) = connected().await;
    let read = Script::new("return redis.call('GET', KEYS[1])").command().key("n");
    assert_eq!(client.call(Command::transaction([incr("n"), read])).await, Ok((1, 1)));
    let error = client.call::<()>(Command::transaction([incr("n"), command("GET")])).await.unwrap_err();
    assert_says(&error, "wrong number of arguments");
    assert_eq!(client.call(incr("n")).await, Ok(2));
}

#[tokio::test]
async fn a_transaction_whose_multi_is_refused_may_have_run() {
    let (server, client) = connected().await;
    server.query::<()>(&["ACL", "SETUSER", "default", "-multi"]);
    let result = client.call::<()>(Command::transaction([incr("n")])).await;
    assert_says(&assert_fails(result, ErrorKind::Server, Outcome::Unknown), "MULTI was refused");
    assert_eq!(client.call(command("GET @n")).await, Ok(1));
}

#[tokio::test]
async fn a_flushed_script_is_reloaded_and_runs_once() {
    let (server, client) = connected().await;
    let script = Script::new("return redis.call('INCRBY', KEYS[1], ARGV[1])");
    let add = script.command().arg(10).key("n");
    assert_eq!(client.call(&add).await, Ok(10));
    assert_eq!(client.call(&add).await, Ok(20));
    assert_eq!(statistic(&server, "cmdstat_eval:calls="), 1);

    server.query::<()>(&["SCRIPT", "FLUSH"]);
    assert_eq!(client.call(&add).await, Ok(30));
    server.query::<()>(&["SCRIPT", "FLUSH"]);
    assert_eq!(client.pipeline([incr("n"), add.clone(), add.clone(), incr("n")]).await, Ok((31, 41, 51, 52)));
    assert_eq!(
        client.pipeline([add.clone(), command("SCRIPT FLUSH"), add, incr("m")]).await,
        Ok((62, (), 72, 1))
    );
}

#[tokio::test]
async fn commands_that_would_harm_other_callers_are_refused() {
    let (_server, client) = connected().await;
    for (line, advice) in [
        ("blpop @list 1", "Client::dedicated"),
        ("XREAD BLOCK 10 STREAMS @s 0", "Client::dedicated"),
        ("WAIT 1 10", "Client::dedicated"),
        ("SUBSCRIBE news", "Client::subscribe"),
        ("MULTI", "Command::transaction"),
        ("SELECT 1", "Config"),
        ("REPLCONF ACK 0", "command-line client"),
        ("CLIENT reply OFF", "without answers"),
    ] {
        let result = client.call::<()>(command(line)).await;
        assert_says(&assert_fails(result, ErrorKind::InvalidCommand, Outcome::NotSent), advice);
    }
}

#[tokio::test]
async fn a_timeout_of_its_own_outlasts_the_response_timeout() {
    let (server, _) = connected().await;
    let (client, _) = start(impatient(&server.url())).await;
    assert_eq!(client.call(command("DEBUG SLEEP 2").timeout(Duration::MAX)).await, Ok(()));
}

#[tokio::test]
async fn invalidations_arrive_as_pushes() {
    let server = Server::start();
    let mut config = config(&server.url());
    config.on_connect.push(command("CLIENT TRACKING ON"));
    let (client, _) = start(config).await;
    let mut pushes = client.pushes();
    client.call::<()>(command("GET @cached")).await.unwrap();
    server.query::<()>(&["SET", "cached", "new"]);
    let Push::Received { node, raw, .. } = next(&mut pushes).await else { panic!("missed a push") };
    assert_eq!(node, address(&server));
    assert_eq!(resp::decode(&raw), Ok(("invalidate".to_owned(), vec!["cached".to_owned()])));
}

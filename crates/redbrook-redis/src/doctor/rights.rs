//! Whether the user's ACL allows what jobs and consumers do.

use std::collections::BTreeSet;

use redbrook_client::{Address, Client};

use super::{Finding, Verdict};
use crate::script::{Script, script};

static RIGHTS: Script = script!("no-writes,allow-stale", "rights.lua");

/// Each with arguments that it accepts. `K` stands for a key of Redbrook's own.
const COMMANDS: &str = "EVALSHA 0 0, TIME, INFO, WAIT 0 0, WAITAOF 0 0 0, SCAN 0, TYPE K, EXISTS K, DEL K, UNLINK K, \
    GET K, SET K 0, PTTL K, PEXPIRE K 0, PEXPIREAT K 0, HGET K 0, HSET K 0 0, HDEL K 0, HLEN K, HKEYS K, HGETALL K, \
    HSCAN K 0, HINCRBY K 0 0, SADD K 0, SREM K 0, SMEMBERS K, ZADD K 0 0, ZREM K 0, ZRANGE K 0 0, ZRANGEBYSCORE K 0 0, \
    ZREMRANGEBYSCORE K 0 0, XADD K * 0 0, XDEL K 0, XLEN K, XTRIM K MINID 0, XRANGE K - +, XREAD STREAMS K 0, \
    XREADGROUP GROUP 0 0 STREAMS K 0, XACK K 0 0, XCLAIM K 0 0 0 0, XPENDING K 0, XINFO STREAM K, XGROUP SETID K 0 0";

pub(super) async fn examine(client: &Client, node: &Address, prefix: &str) -> Finding {
    let key = format!("{prefix}:{{doctor}}:probe");
    let words = |command: &str| {
        command.split(' ').map(|word| if word == "K" { &key } else { word }).collect::<Vec<_>>().join("\t")
    };
    let lines: Vec<_> = COMMANDS.split(", ").map(words).collect();
    let asked =
        client.call::<Vec<String>>(RIGHTS.command().arg(&lines).on_node(node.clone()).safe_to_repeat()).await;
    let refused = match asked {
        Ok(refused) => refused,
        Err(error) => {
            return Finding::ok("rights", format_args!("a script could not be run: {error}")).unless(
                true,
                Verdict::Problem,
                "jobs and consumers need scripts: ACL SETUSER NAME +@scripting",
            );
        }
    };
    let names = refused.iter().filter_map(|line| line.split('\t').next()).map(str::to_lowercase);
    let names = Vec::from_iter(BTreeSet::from_iter(names));
    let (found, grant) = if lines.iter().filter(|line| line.contains(&key)).all(|line| refused.contains(line))
    {
        (format!("the user may not use the keys {prefix}:*"), format!("~{prefix}:* +@read +@write"))
    } else if names.is_empty() {
        (format!("the user may run jobs and consumers on {prefix}:*"), String::new())
    } else {
        (format!("the user may not run {}", names.join(", ")), format!("+{}", names.join(" +")))
    };
    Finding::ok("rights", found).unless(
        !grant.is_empty(),
        Verdict::Problem,
        format_args!("ACL SETUSER NAME {grant}"),
    )
}

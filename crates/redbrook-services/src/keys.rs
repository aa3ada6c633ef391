//! The name of every key and channel.
//!
//! They read `PREFIX:{SERVICE:NAME…}:PART[:NAME…]`. A prefix holds no brace, and in names whatever could be taken for
//! structure is written as `%XX`. So a key can be taken apart in only one way, and the tag alone decides its slot.
//! Receipts belong to no one service, and stand apart as `PREFIX:receipt.1:{TAG}:SESSION`.

use std::fmt::Display;
use std::sync::Arc;

use percent_encoding::{AsciiSet, utf8_percent_encode};
use redbrook_core::{Error, Result};

const STRUCTURE: &AsciiSet = &AsciiSet::EMPTY.add(b':').add(b'{').add(b'}').add(b'%');

/// The keys under one prefix.
#[derive(Clone, Debug)]
pub(crate) struct Keys(Arc<str>);

impl Keys {
    pub(crate) fn new(prefix: &str) -> Result<Self> {
        if prefix.is_empty() || prefix.contains(['{', '}']) {
            return Err(Error::invalid(format!(
                "{prefix:?} cannot be a key prefix: it must not be empty, and a brace would decide the cluster slot"
            )));
        }
        Ok(Self(prefix.into()))
    }

    fn slot(&self, service: &str, names: &[&str]) -> SlotKeys {
        let mut start = format!("{}:{{{service}", self.0);
        for name in names {
            start.push(':');
            start.extend(utf8_percent_encode(name, STRUCTURE));
        }
        start.push_str("}:");
        SlotKeys(start)
    }

    /// A session's receipt in the slot of `key`, which is one of these keys.
    pub(crate) fn receipt(&self, key: &str, session: u64) -> String {
        let tag = key[self.0.len()..].split_inclusive('}').next().unwrap_or_default();
        format!("{}:receipt.1{tag}:{session:x}", self.0)
    }
}

/// The registry and elections.
impl Keys {
    pub(crate) fn registry_services(&self) -> String {
        self.slot("registry", &[]).key("services")
    }

    /// In the order that the scripts expect.
    pub(crate) fn registry_roll(&self, service: &str) -> [String; 6] {
        let slot = self.slot("registry", &[service]);
        ["descriptions", "states", "deadlines", "versions", "removed", "head"].map(|part| slot.key(part))
    }

    pub(crate) fn registry_channel(&self, service: &str) -> String {
        self.slot("registry", &[service]).key("changed")
    }

    /// The lease, and the last token.
    pub(crate) fn election(&self, name: &str) -> [String; 2] {
        let slot = self.slot("election", &[name]);
        [slot.key("lease"), slot.key("token")]
    }

    pub(crate) fn election_channel(&self, name: &str) -> String {
        self.slot("election", &[name]).key("changed")
    }
}

impl Default for Keys {
    fn default() -> Self {
        Self("rb".into())
    }
}

/// What has no room for a format version has it in its key, after a dot.
impl Keys {
    pub(crate) fn config<'a>(&self, group: &'a str) -> ConfigKeys<'a> {
        ConfigKeys { slot: self.slot("config", &[]), group }
    }

    /// Each period has its own, since a short one would forget what a long one must remember.
    pub(crate) fn limit(&self, name: &str, key: &str, part: &str, period_micros: u64) -> String {
        self.slot("limit", &[name, key]).key_of(part, period_micros)
    }

    pub(crate) fn dedupe(&self, name: &str, shard: u64) -> DedupeKeys {
        DedupeKeys(self.slot("dedupe", &[name, &shard.to_string()]))
    }

    /// A pattern for `SCAN` that matches the keys of every shard of a deduper.
    pub(crate) fn dedupe_pattern(&self, name: &str) -> String {
        let SlotKeys(start) = self.slot("dedupe", &[name]);
        let literal = start.trim_end_matches("}:").chars().flat_map(|character| {
            r"*?[]\".contains(character).then_some('\\').into_iter().chain([character])
        });
        literal.chain(":*".chars()).collect()
    }

    pub(crate) fn slices(&self, kind: &str, name: &str, key: &str, count: i64, millis: i64) -> SliceKeys {
        SliceKeys { slot: self.slot(kind, &[name, key]), part: format!("{count}x{millis}ms.1") }
    }

    pub(crate) fn state(&self, kind: &str, name: &str) -> String {
        self.slot("state", &[name]).key(&format!("{kind}.1"))
    }
}

/// All groups share one slot, so that an entry and the lists that name it change together.
pub(crate) struct ConfigKeys<'a> {
    slot: SlotKeys,
    group: &'a str,
}

impl ConfigKeys<'_> {
    pub(crate) fn groups(&self) -> String {
        self.slot.key("groups")
    }

    pub(crate) fn numbering(&self) -> String {
        self.slot.key("numbering.1")
    }

    pub(crate) fn ids(&self) -> String {
        self.slot.key_of("ids", self.group)
    }

    pub(crate) fn entry(&self, id: &str) -> String {
        format!("{}:{}", self.slot.key_of("entry", self.group), utf8_percent_encode(id, STRUCTURE))
    }

    pub(crate) fn channel(&self) -> String {
        self.slot.key_of("changed", self.group)
    }
}

/// The keys of one shard of a deduper.
pub(crate) struct DedupeKeys(SlotKeys);

impl DedupeKeys {
    pub(crate) fn claim(&self, id: &str) -> String {
        self.0.key_of("claim.1", id)
    }

    pub(crate) fn is_claim(key: &str) -> bool {
        key.contains("}:claim.1:")
    }

    pub(crate) fn mark(&self, id: &str) -> String {
        self.0.key_of("mark.1", id)
    }

    pub(crate) fn set(&self) -> String {
        self.0.key("set.1")
    }

    /// The sizes of its Bloom filters.
    pub(crate) fn filters(&self) -> String {
        self.0.key("filters.1")
    }

    pub(crate) fn bloom(&self, size: &str) -> String {
        self.0.key_of("bloom.1", size)
    }
}

/// The keys of one rolling figure.
pub(crate) struct SliceKeys {
    slot: SlotKeys,
    part: String,
}

impl SliceKeys {
    pub(crate) fn slice(&self, number: i64) -> String {
        self.slot.key_of(&self.part, number)
    }
}

/// Keys that share a cluster slot, so that one script can use them all.
#[derive(Clone, Debug)]
struct SlotKeys(String);

impl SlotKeys {
    fn key(&self, part: &str) -> String {
        [&self.0, part].concat()
    }

    fn key_of(&self, part: &str, name: impl Display) -> String {
        format!("{}{part}:{}", self.0, utf8_percent_encode(&name.to_string(), STRUCTURE))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use redbrook_client::key_slot;

    use super::*;

    const ODD: [&str; 12] = ["a", "", ":", "a:b", "b", "a%3Ab", "{", "}", "{}", "{a}", "a}:x:{b", "é"];

    #[test]
    fn no_two_names_collide_and_a_slot_holds_all_its_keys() {
        let mut seen = HashSet::new();
        let pairs = ODD.iter().flat_map(|first| ODD.map(|second| vec![*first, second]));
        for names in pairs.chain(ODD.map(|name| vec![name])).chain([vec![]]) {
            for prefix in ["rb", "rb:a"] {
                let slot = Keys::new(prefix).unwrap().slot("service", &names);
                for key in ODD.map(|name| slot.key_of("x", name)).into_iter().chain([slot.key("x")]) {
                    assert_eq!(key_slot(&key), key_slot(slot.key("y")), "{key}");
                    assert!(seen.insert(key.clone()), "{key} has two meanings");
                }
            }
        }
    }

    #[test]
    fn a_prefix_cannot_decide_the_slot() {
        assert!(["", "{a}", "a}"].into_iter().all(|prefix| Keys::new(prefix).is_err()));
    }
}

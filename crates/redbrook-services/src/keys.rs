//! The name of every key and channel.
//!
//! They read `PREFIX:{SERVICE:NAME…}:PART[:NAME]`. A prefix holds no brace, and in names whatever could be taken for
//! structure is written as `%XX`. So a key can be taken apart in only one way, and the tag alone decides its slot.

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

    fn slot(&self, service: &str, names: &[&str]) -> Slot {
        let mut start = format!("{}:{{{service}", self.0);
        for name in names {
            start.push(':');
            start.extend(utf8_percent_encode(name, STRUCTURE));
        }
        start.push_str("}:");
        Slot(start)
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

/// Keys that share a cluster slot, so that one script can use them all.
#[derive(Clone, Debug)]
struct Slot(String);

impl Slot {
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

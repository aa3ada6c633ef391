//! Places between two transactions of a log.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mark {
    Lsn(u64),
    /// A place in the files of one server.
    File {
        server: Arc<str>,
        file: Arc<str>,
        offset: u64,
    },
    /// The transactions that lie before it, on whichever server.
    Gtids(Gtids),
}

impl Mark {
    /// Whether all that lies before `other` lies before this one too.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Lsn(own), Self::Lsn(other)) => own >= other,
            // A file's number gains a digit after 999999.
            (Self::File { file, offset, .. }, Self::File { file: other, offset: other_offset, .. }) => {
                (file.len(), file, offset) >= (other.len(), other, other_offset)
            }
            (Self::Gtids(own), Self::Gtids(other)) => own.covers(other),
            _ => false,
        }
    }
}

/// For each `UUID` or `UUID:TAG`, ranges of numbers that include both ends, in order, and none touching the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Gtids(pub(crate) BTreeMap<Arc<str>, Vec<(u64, u64)>>);

#[cfg_attr(not(feature = "mysql"), allow(dead_code))]
impl Gtids {
    /// Reads a set as MySQL prints it.
    pub(crate) fn parse(text: &str) -> Self {
        let mut set = Self::default();
        for of_server in text.split(',') {
            let mut parts = of_server.trim().split(':');
            let uuid = parts.next().unwrap_or_default();
            let mut origin = uuid.to_owned();
            for part in parts {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                match first.parse().ok().zip(last.parse().ok()) {
                    Some(range) => set.add(&origin, range),
                    None => origin = format!("{uuid}:{part}"),
                }
            }
        }
        set
    }

    pub(crate) fn add(&mut self, origin: &str, range: (u64, u64)) {
        let ranges = self.0.entry(origin.into()).or_default();
        ranges.insert(ranges.partition_point(|other| *other < range), range);
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
            touches
        });
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|(origin, wanted)| {
            let own = self.0.get(origin).map_or(&[][..], Vec::as_slice);
            wanted.iter().all(|(first, last)| own.iter().any(|range| range.0 <= *first && *last <= range.1))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gtids_merge_and_keep_tags_apart() {
        let mut set = Gtids::parse("a:1-3:7:tag:1-2,\nb:5");
        assert!(!set.covers(&Gtids::parse("a:1-7")) && !set.covers(&Gtids::parse("a:tag:3")));
        [5, 4, 6].into_iter().for_each(|number| set.add("a", (number, number)));
        assert_eq!(set, Gtids::parse("b:5,a:1-7:tag:1-2"));
        assert!(set.covers(&Gtids::parse("a:2-6")) && set.covers(&Gtids::parse("")));
    }

    #[test]
    fn files_are_in_order_beyond_six_digits() {
        let at = |file: &str, offset| Mark::File { server: "s".into(), file: file.into(), offset };
        assert!(at("log.1000000", 4).covers(&at("log.999999", 900)));
        assert!(!at("log.000002", 4).covers(&at("log.000002", 5)));
    }
}

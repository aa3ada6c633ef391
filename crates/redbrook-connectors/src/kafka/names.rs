//! The names of topics.

use redbrook_core::{Error, Result};

const LONGEST: usize = 249;

fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-')
}

/// `name`, if Kafka allows it for a topic.
pub(super) fn topic(name: &str) -> Result<&str> {
    let has_legal_letters = name.chars().all(|letter| is_plain(letter) || letter == '.');
    if has_legal_letters && name.len() <= LONGEST && !matches!(name, "" | "." | "..") {
        return Ok(name);
    }
    Err(Error::invalid(format!(
        "{name:?} cannot be a Kafka topic; use 1 to {LONGEST} ASCII letters, digits, dots, dashes and underscores"
    )))
}

/// Where a group's dead letters go.
pub(super) fn dead(of: &str, group: &str, destination: Option<&str>) -> Result<String> {
    destination.map_or_else(|| beside(of, group, "dead"), |named| topic(named).map(str::to_owned))
}

/// Where its replayed dead letters go. No other group reads it.
pub(super) fn replay(of: &str, group: &str) -> Result<String> {
    beside(of, group, "replay")
}

/// The group's part has no dot, so no two pairs of topic and group share a name.
fn beside(of: &str, group: &str, purpose: &str) -> Result<String> {
    let mut plain = group.replace(|letter| !is_plain(letter), "_");
    if plain != group {
        plain = format!("{plain}-{:08x}", xxhash_rust::xxh3::xxh3_64(group.as_bytes()) as u32);
    }
    topic(&format!("{}.{plain}.{purpose}", topic(of)?)).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_groups_share_a_side_topic() {
        assert_eq!(dead("orders", "mail_er-1", None).unwrap(), "orders.mail_er-1.dead");
        let pairs = [("a.b", "c"), ("a", "b.c"), ("a", "b_c"), ("a", "b c")];
        let names: std::collections::HashSet<_> = pairs.map(|(of, group)| replay(of, group).unwrap()).into();
        assert_eq!(names.len(), pairs.len());
    }
}

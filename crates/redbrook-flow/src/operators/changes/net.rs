use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::Weighted;
use crate::event::Event;

/// Leaves the net change of each row: retractions first, and otherwise in the order in which the rows first came. If
/// nothing is taken back it does nothing, so equal rows may stay apart.
pub(crate) fn net<T: Eq + Hash>(changes: &mut Vec<Event<Weighted<T>>>) {
    if changes.iter().all(|change| change.value.weight > 0) {
        return;
    }
    let (hasher, mut firsts) = (RandomState::default(), HashTable::with_capacity(changes.len()));
    for place in 0..changes.len() {
        let row = &changes[place].value.row;
        let hash = hasher.hash_one(row);
        match firsts.find(hash, |&(_, first): &(u64, usize)| changes[first].value.row == *row) {
            Some(&(_, first)) => {
                changes[first].value.weight += std::mem::take(&mut changes[place].value.weight);
            }
            None => _ = firsts.insert_unique(hash, (hash, place), |&(hash, _)| hash),
        }
    }
    changes.retain(|change| change.value.weight != 0);
    let additions: Vec<_> = changes.extract_if(.., |change| change.value.weight > 0).collect();
    changes.extend(additions);
}

#[test]
fn what_cancels_goes_and_retractions_come_first() {
    let stamp = crate::Stamp::first_at(redbrook_core::Timestamp::MIN);
    let changes = [('a', 1), ('b', 1), ('c', -1), ('a', -1), ('d', 2), ('b', 1), ('e', 1), ('e', -3)];
    let mut changes = Vec::from(changes.map(|(row, weight)| Event::made(stamp, Weighted { row, weight })));
    net(&mut changes);
    let left = Vec::from_iter(changes.iter().map(|change| (change.value.row, change.value.weight)));
    assert_eq!(left, [('c', -1), ('e', -2), ('b', 2), ('d', 2)]);
}

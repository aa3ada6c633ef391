use std::ops::Range;
use std::sync::LazyLock;

use redbrook_core::Result;
use serde::Serialize;

use super::{Table, Values};
use crate::codec::Out;
use crate::data::{self, Data, KEY_GROUPS};

/// The lowest number that is a key of each group.
static STAND_INS: LazyLock<[u16; KEY_GROUPS]> = LazyLock::new(|| {
    let (mut stand_ins, mut key) = ([0; _], Vec::new());
    for number in (0..1 << 13).rev() {
        key.clear();
        key.put_unsigned(u64::from(number));
        stand_ins[usize::from(data::key_group(&key))] = number;
    }
    stand_ins
});

/// A value for each key group. It is for what holds of all of a task's keys, and must follow them to other tasks.
pub(crate) struct ByGroup<V>(Values<u16, V>);

impl<V: Data + Clone> ByGroup<V> {
    pub(crate) fn set(&mut self, groups: Range<usize>, value: V) {
        STAND_INS[groups].iter().for_each(|&key| drop(self.0.insert(key, value.clone())));
    }

    /// The value of any one group.
    pub(crate) fn any(&self) -> Option<&V> {
        self.0.iter().next().map(|(_, value)| value)
    }

    /// The value of a key's group.
    pub(crate) fn of(&self, key: &impl Serialize) -> Result<Option<&V>> {
        let mut encoded = Vec::new();
        data::append(key, &mut encoded)?;
        Ok(self.0.get(&STAND_INS[usize::from(data::key_group(&encoded))]))
    }

    pub(crate) fn clear(&mut self) {
        while !self.0.clear_some() {}
    }

    pub(crate) fn table(&mut self) -> &mut dyn Table {
        self.0.table()
    }
}

impl<V> Default for ByGroup<V> {
    fn default() -> Self {
        Self(Values::default())
    }
}

#[test]
fn every_group_has_a_stand_in() {
    for (group, stand_in) in STAND_INS.iter().enumerate() {
        assert_eq!(usize::from(super::field_name(0, stand_in, &()).unwrap()[0]), group);
    }
}

//! What an edit does to a key.

use std::collections::HashMap;

use redbrook_client::Command;

#[derive(Default)]
pub(super) struct Write {
    pub(super) key: String,
    pub(super) empties: bool,
    /// For a truncate: the most entries that it may remove.
    pub(super) at_most: Option<u64>,
    pub(super) is_part_of_a_hash: bool,
    /// Names and values in turn, or members and scores.
    pub(super) set: Vec<String>,
    pub(super) delete: Vec<String>,
}

impl Write {
    /// What `writes` to one key add up to: whether they empty it, and whether each entry that they touch is there after.
    pub(super) fn effect<'a>(writes: impl Iterator<Item = &'a Self>) -> (bool, HashMap<&'a str, bool>) {
        let (mut empties, mut fields) = (false, HashMap::new());
        for write in writes {
            if write.empties {
                (empties, fields) = (true, HashMap::new());
            }
            fields.extend(write.set.iter().step_by(2).map(|name| (&**name, true)));
            fields.extend(write.delete.iter().map(|name| (&**name, false)));
        }
        (empties, fields)
    }

    /// Adds its arguments of `deliver.lua`.
    pub(super) fn push_args(&self, call: &mut Command) {
        call.push_arg(if self.is_part_of_a_hash { 2 } else { u8::from(self.empties) });
        for list in [&self.set, &self.delete] {
            call.push_arg(list.len());
            list.iter().for_each(|part| call.push_arg(part));
        }
    }
}

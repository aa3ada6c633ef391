//! A field that the job reads and a record lacks is looked for in another letter case. As in CSV, it then takes the
//! job's spelling.

use smol_str::SmolStr;

use super::{Decoding, RecordReader, in_field};
use crate::value::json::Scanner;
use crate::value::spelling::{is_other_case, stand_in};
use crate::value::{Fault, Record, Value};

/// A member of a record that is read under another name.
pub(super) struct StandIn {
    /// Its place in the record as that was written.
    pub(super) member: usize,
    /// The place of the job's name among the reader's named fields.
    pub(super) slot: usize,
}

impl Decoding {
    /// A job that declares two spellings of a name, such as `t` and `T`, tells them apart.
    pub(super) fn tells_apart(&self, name: &str) -> bool {
        let declared = || self.declared.iter().map(|(own, _)| own.as_str());
        declared().any(|own| own == name) && declared().any(|own| is_other_case(own, name))
    }
}

impl RecordReader {
    /// Whether a member could stand in for a field. `slot` is where the job reads it by its own name.
    #[inline]
    pub(super) fn may_stand_in(&self, name: &str, slot: Option<usize>) -> bool {
        (slot.is_none() || self.has_two_spellings)
            && self.any_case.iter().any(|slot| is_other_case(&self.named[*slot].0, name))
    }

    pub(super) fn stand_ins<M>(&self, members: &[(impl AsRef<str>, M)]) -> Result<Vec<StandIn>, Fault> {
        let mut found = Vec::new();
        for &slot in &self.any_case {
            let member = stand_in(&self.named[slot].0, members.iter().map(|(name, _)| name.as_ref()))?;
            found.extend(member.map(|member| StandIn { member, slot }));
        }
        Ok(found)
    }

    /// Completes a `record` that was read from `members` by their exact names.
    pub(super) fn read_stand_ins<M>(
        &self,
        members: &[(impl AsRef<str>, M)],
        record: &mut Record,
        read: impl Fn(&M, usize) -> Result<Value, Fault>,
    ) -> Result<(), Fault> {
        for StandIn { member, slot } in self.stand_ins(members)? {
            let (name, wanted) = (members[member].0.as_ref(), &self.named[slot].0);
            let value = read(&members[member].1, slot).map_err(|fault| in_field(name, &fault))?;
            if self.whole && self.slot(name).is_none() {
                record.rename(name, wanted);
            }
            record.set(wanted.clone(), value);
        }
        Ok(())
    }

    #[cold]
    pub(super) fn read_json_stand_ins(&self, text: &str, record: &mut Record) -> Result<(), Fault> {
        let mut members = Vec::new();
        Scanner::new(text).object(|scanner, name| {
            members.push((SmolStr::new(name), &text[scanner.position()..]));
            scanner.skip()
        })?;
        self.read_stand_ins(&members, record, |rest, slot| {
            self.json_value(&mut Scanner::new(rest), Some(slot))?
        })
    }
}

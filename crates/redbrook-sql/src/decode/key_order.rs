//! Most JSON comes from one program, which writes the same names in the same order every time. Reading such a text takes
//! a comparison for each name. Any other is left to the general reader, which also words every fault.

use super::RecordReader;
use super::letter_case::StandIn;
use crate::value::json::{Lead, Scanner};
use crate::value::{Names, Record};

/// How one object was written.
#[derive(Debug)]
pub(super) struct KeyOrder {
    pub(super) names: Names,
    members: Vec<Member>,
    end: Lead,
}

#[derive(Debug)]
struct Member {
    lead: Lead,
    /// Its slot in the record, unless it is skipped, and its place among the reader's named fields.
    kept: Option<(usize, Option<usize>)>,
}

impl KeyOrder {
    /// `text` is an object that `reader` has read. It gives `None` if a name occurs twice, or a member is read twice.
    pub(super) fn of(text: &str, reader: &RecordReader) -> Option<Self> {
        let (mut scanner, mut after, mut written) = (Scanner::new(text), 0, Vec::new());
        let member = |scanner: &mut Scanner<'_>, name: &str| {
            let start = text.len() - text[scanner.position()..].trim_ascii_start().len();
            written.push((name.to_owned(), &text[after..start]));
            scanner.skip().map(|()| after = scanner.position())
        };
        scanner.object(member).ok()?;
        if written.iter().map(|(name, _)| name).collect::<foldhash::HashSet<_>>().len() < written.len() {
            return None;
        }
        for StandIn { member, slot } in reader.stand_ins(&written).ok()? {
            if reader.slot(&written[member].0).is_some() {
                return None;
            }
            written[member].0 = reader.named[slot].0.to_string();
        }
        let member = |(place, (name, lead)): (usize, &(String, &str))| {
            let named = reader.slot(name);
            let slot = if reader.whole { Some(place) } else { named };
            Member { lead: Lead::new(lead), kept: slot.map(|slot| (slot, named)) }
        };
        let members = written.iter().enumerate().map(member).collect();
        let names = if reader.whole {
            Names::new(written.iter().map(|(name, _)| name))
        } else {
            reader.names.clone()
        };
        Some(Self { names, members, end: Lead::new(&text[after..scanner.position()]) })
    }

    /// Fills in `record`, which has this key order's names, if `text` follows the key order and has no fault.
    #[inline]
    pub(super) fn read(&self, text: &str, reader: &RecordReader, record: &mut Record) -> Option<()> {
        let mut scanner = Scanner::within_object(text);
        self.read_object(&mut scanner, reader, record)?;
        scanner.finish().ok()
    }

    /// The same for the object that comes next.
    #[inline(always)]
    pub(super) fn read_object(
        &self,
        scanner: &mut Scanner<'_>,
        reader: &RecordReader,
        record: &mut Record,
    ) -> Option<()> {
        for Member { lead, kept } in &self.members {
            scanner.pass(lead)?;
            match *kept {
                Some((slot, named)) => {
                    *record.slot_mut(slot) = reader.json_value(scanner, named).ok()?.ok()?
                }
                None => scanner.skip().ok()?,
            }
        }
        scanner.pass(&self.end)
    }
}

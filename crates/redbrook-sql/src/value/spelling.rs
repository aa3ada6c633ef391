//! Names that differ only in letter case.

use super::Fault;

/// Whether the two are one name in different letter case.
#[inline]
pub fn is_other_case(name: &str, other: &str) -> bool {
    let lower = |name| str::chars(name).flat_map(char::to_lowercase);
    let is_alike = name.eq_ignore_ascii_case(other) || (!name.is_ascii() && lower(name).eq(lower(other)));
    is_alike && name != other
}

/// The place among `names` of the one that stands in for `wanted`, if that is absent and they have it in another case.
/// Of a repeated name, the last counts.
pub fn stand_in<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Result<Option<usize>, Fault> {
    let (mut found, mut rival) = (None::<(usize, &str)>, None);
    for (place, name) in names.enumerate() {
        if name == wanted {
            return Ok(None);
        }
        if is_other_case(wanted, name) {
            rival =
                found.replace((place, name)).map(|(_, other)| other).filter(|other| *other != name).or(rival);
        }
    }
    match (found, rival) {
        (Some((_, name)), Some(rival)) => Err(format!(
            "{wanted:?} could be {rival:?} or {name:?}; spell it in the job as the one that you mean"
        )),
        _ => Ok(found.map(|(place, _)| place)),
    }
}

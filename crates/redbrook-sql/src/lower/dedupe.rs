//! Dedupes.

use redbrook_flow::Stream;

use super::keyed::Keyed;
use super::{Id, Input, unpack};
use crate::plan::Dedupe;
use crate::projection::Projection;
use crate::value::{Fault, Key, Record, Value};

pub(super) fn lower(dedupe: &Dedupe, Input { records, packer }: Input, id: Id) -> Stream<Record> {
    let Dedupe { by, within, bloom } = dedupe.clone();
    let options = bloom.into_iter().fold(redbrook_flow::Dedupe::within(within), redbrook_flow::Dedupe::bloom);
    let keyed = records
        .try_map(move |record| Ok::<_, Fault>(Keyed { by: key(&by, record)?, record: packer.pack(record)? }));
    let kept = id.name_part("input", keyed).key_by(|keyed| keyed.by.clone()).dedupe_with(options);
    id.name_part(
        "output",
        id.name(kept.version(&dedupe.by.version())).map_or_reject(|keyed| unpack(&keyed.record)),
    )
}

/// Records that lack a part of the key cannot be told from their repeats.
#[inline]
fn key(by: &Projection, record: &Record) -> Result<Key, Fault> {
    let key = by.key(record)?;
    let Some(part) = key.parts().iter().position(Value::is_null) else { return Ok(key) };
    Err(format!(
        "it has no `{}` to dedupe by; check the name or, if null is a value like any other there, put that \
         part of `by` in `coalesce(cast(… as text), '')`",
        by.names().as_slice()[part]
    ))
}

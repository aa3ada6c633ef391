//! Records end to end, as a shuffle sends them and a segment of state holds them.
//!
//! A record is a byte of flags, how its stamp and watermark differ from the last record's, and its value. After the
//! records come their layouts, and then their number and their length, each in four bytes.

use bytes::Bytes;
use redbrook_core::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::{CodecError, Decoder, Encoder, Layouts, Out, Result};
use crate::event::{Chunk, Event, Stamp};

/// The low bits of the flags are the step from the last position, unless they are all set.
const FAR_POSITION: u8 = 0x0f;
const NEW_SPLIT: u8 = 0x10;
const NEW_TIME: u8 = 0x20;
const NEW_WATERMARK: u8 = 0x40;

/// The most that is set aside on a guess.
const LARGEST_GUESS: usize = 1 << 20;

/// What the first record is compared with.
const ORIGIN: (Stamp, Timestamp) = (Stamp { time: Timestamp::MIN, split: 0, position: 0 }, Timestamp::MIN);

pub(crate) struct Writer {
    bytes: Vec<u8>,
    layouts: Layouts,
    count: usize,
    last: (Stamp, Timestamp),
    /// The size of the last batch. A buffer that grew by doubling would copy as much as it ends up holding.
    expected: usize,
}

impl Writer {
    /// For records that are encoded already, and refer to `layouts`.
    pub(crate) fn with_layouts(layouts: Layouts) -> Self {
        Self { bytes: Vec::new(), layouts, count: 0, last: ORIGIN, expected: 0 }
    }

    /// Says about how many bytes the records to come will have.
    pub(crate) fn expect(&mut self, bytes: usize) {
        self.expected = bytes;
    }

    /// Adds a record, or nothing if it cannot be encoded.
    #[inline]
    pub(crate) fn push(&mut self, stamp: Stamp, watermark: Timestamp, value: &impl Serialize) -> Result<()> {
        self.push_after(stamp, watermark, &[], value)
    }

    /// Adds a record whose bytes are `start` and then those of `rest`.
    #[inline]
    pub(crate) fn push_after(
        &mut self,
        stamp: Stamp,
        watermark: Timestamp,
        start: &[u8],
        rest: &impl Serialize,
    ) -> Result<()> {
        let before = (self.bytes.len(), self.count, self.last);
        self.push_encoded(stamp, watermark, start);
        Encoder::new(&mut self.bytes, &mut self.layouts).encode(rest).inspect_err(|_| {
            self.bytes.truncate(before.0);
            (_, self.count, self.last) = before;
        })
    }

    #[inline]
    pub(crate) fn push_encoded(&mut self, stamp: Stamp, watermark: Timestamp, value: &[u8]) {
        if self.count == 0 {
            self.bytes.reserve((self.expected + self.expected / 8).min(LARGEST_GUESS));
        }
        let (last, last_watermark) = std::mem::replace(&mut self.last, (stamp, watermark));
        let step = stamp.position.wrapping_sub(last.position);
        let time = stamp.time.as_micros().wrapping_sub(last.time.as_micros());
        let watermark = watermark.as_micros().wrapping_sub(last_watermark.as_micros());
        let flag = |flag, is_set: bool| flag * u8::from(is_set);
        self.bytes.push(
            step.min(FAR_POSITION.into()) as u8
                | flag(NEW_SPLIT, stamp.split != last.split)
                | flag(NEW_TIME, time != 0)
                | flag(NEW_WATERMARK, watermark != 0),
        );
        if step >= FAR_POSITION.into() {
            self.bytes.put_signed(step.cast_signed());
        }
        if stamp.split != last.split {
            self.bytes.put_unsigned(stamp.split.into());
        }
        if time != 0 {
            self.bytes.put_signed(time);
        }
        if watermark != 0 {
            self.bytes.put_signed(watermark);
        }
        self.bytes.put(value);
        self.count += 1;
    }

    /// The number of its records.
    pub(crate) fn len(&self) -> usize {
        self.count
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Their bytes.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Gives the batch, and starts another.
    pub(crate) fn finish(&mut self) -> Result<Bytes> {
        let next = Self { expected: self.size(), ..Self::default() };
        let Self { mut bytes, layouts, count, .. } = std::mem::replace(self, next);
        let sizes = [count, bytes.len()];
        Encoder::plain(&mut bytes).encode(&layouts)?;
        for size in sizes {
            bytes.extend(
                u32::try_from(size).map_err(|_| CodecError::new("it is larger than 4 GB"))?.to_be_bytes(),
            );
        }
        Ok(bytes.into())
    }
}

impl Default for Writer {
    fn default() -> Self {
        Self::with_layouts(Layouts::default())
    }
}

pub(crate) struct Reader<'a> {
    records: &'a [u8],
    layouts: Layouts,
    count: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(batch: &'a [u8]) -> Result<Self> {
        let parts = || {
            let (rest, length) = batch.split_last_chunk()?;
            let (rest, count) = rest.split_last_chunk()?;
            let (records, layouts) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
            Some((records, layouts, u32::from_be_bytes(*count) as usize))
                .filter(|part| part.2 <= records.len())
        };
        let (records, layouts, count) = parts().ok_or_else(|| CodecError::new("it is no batch"))?;
        Ok(Self { records, layouts: Decoder::plain(layouts).decode()?, count })
    }

    pub(crate) fn layouts(&self) -> &Layouts {
        &self.layouts
    }

    /// The number of its records.
    pub(crate) fn len(&self) -> usize {
        self.count
    }

    /// Its records.
    pub(crate) fn decode<'de, T: Deserialize<'de>>(&'de self) -> Result<Vec<Event<T>>> {
        self.decode_with_largest().map(|(events, _)| events)
    }

    /// Its records, for a step.
    pub(crate) fn chunk<T: DeserializeOwned + Send + 'static>(&self) -> Result<Chunk> {
        let (events, largest) = self.decode_with_largest::<T>()?;
        let mut chunk = Chunk::new(events);
        chunk.largest = largest;
        Ok(chunk)
    }

    fn decode_with_largest<'de, T: Deserialize<'de>>(&'de self) -> Result<(Vec<Event<T>>, usize)> {
        let (mut events, mut largest) = (Vec::with_capacity(self.count), 0);
        self.visit(|stamp, watermark, decoder| {
            let before = decoder.rest().len();
            events.push(Event { stamp, watermark, value: decoder.decode()? });
            largest = largest.max(before - decoder.rest().len());
            Ok(())
        })?;
        Ok((events, largest))
    }

    /// Its records, each as its bytes.
    pub(crate) fn encoded(&self) -> Result<Vec<Event<&[u8]>>> {
        let mut events = Vec::with_capacity(self.count);
        self.visit(|stamp, watermark, decoder| {
            decoder.skip(1).map(|value| events.push(Event { stamp, watermark, value }))
        })?;
        Ok(events)
    }

    /// `read` must take one value.
    #[inline]
    fn visit<'de>(
        &'de self,
        mut read: impl FnMut(Stamp, Timestamp, &mut Decoder<'de>) -> Result<()>,
    ) -> Result<()> {
        let (mut decoder, (mut stamp, mut watermark)) = (Decoder::new(self.records, &self.layouts), ORIGIN);
        let later = |time: Timestamp, by: i64| Timestamp::from_micros(time.as_micros().wrapping_add(by));
        for _ in 0..self.count {
            let flags = decoder.integer()? as u8;
            let step = match flags & FAR_POSITION {
                FAR_POSITION => decoder.integer()?,
                step => step.into(),
            };
            stamp.position = stamp.position.wrapping_add_signed(step);
            if flags & NEW_SPLIT != 0 {
                stamp.split = decoder.integer()? as u32;
            }
            if flags & NEW_TIME != 0 {
                stamp.time = later(stamp.time, decoder.integer()?);
            }
            if flags & NEW_WATERMARK != 0 {
                watermark = later(watermark, decoder.integer()?);
            }
            read(stamp, watermark, &mut decoder)?;
        }
        if decoder.rest().is_empty() {
            Ok(())
        } else {
            Err(CodecError::new("it has bytes after its last record"))
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::codec::tests::{Any, any};

    #[derive(Serialize)]
    struct Order {
        shop: &'static str,
        cents: u64,
    }

    fn batch_of(rng: &mut Rng) -> (Bytes, Vec<(Stamp, Timestamp, Any)>) {
        let time = |rng: &mut Rng| match rng.u8(..4) {
            0 => Timestamp::MIN,
            1 => Timestamp::MAX,
            _ => Timestamp::from_millis(rng.i64(-2..2)),
        };
        let record = |rng: &mut Rng| {
            let position = [rng.u64(..40), rng.u64(..)][rng.usize(..2)];
            (Stamp::new(time(rng), [0, 1, u32::MAX][rng.usize(..3)], position), time(rng), any(rng, 1))
        };
        let (records, mut writer) =
            (Vec::from_iter((0..rng.u8(..20)).map(|_| record(rng))), Writer::default());
        for (stamp, watermark, value) in &records {
            writer.push(*stamp, *watermark, value).unwrap();
            let unsendable = (value, std::time::UNIX_EPOCH - std::time::Duration::from_secs(1));
            writer.push(Stamp::new(time(rng), 7, 7), time(rng), &unsendable).unwrap_err();
        }
        (writer.finish().unwrap(), records)
    }

    #[test]
    fn a_batch_gives_back_the_records_that_could_be_encoded() {
        for seed in 0..300 {
            let (bytes, records) = batch_of(&mut Rng::with_seed(seed));
            let events = Reader::new(&bytes).unwrap().decode().unwrap();
            let read = events.into_iter().map(|event| (event.stamp, event.watermark, event.value));
            assert_eq!(Vec::from_iter(read), records, "seed {seed}");
        }
    }

    #[test]
    fn a_record_in_order_costs_three_bytes_beside_its_values() {
        let (mut writer, time) = (Writer::default(), Timestamp::from_secs(1_700_000_000));
        let mut size_with = |position| {
            writer.push(Stamp::new(time, 3, position), time, &Order { shop: "n", cents: 5 }).unwrap();
            writer.size()
        };
        let first = size_with(1_000_000);
        assert_eq!(size_with(1_000_008) - first, 3 + b"\xa1n\x05".len());
    }

    #[test]
    fn damaged_bytes_give_an_error_or_a_value() {
        let mut errors = 0;
        for seed in 0..2_000 {
            let mut rng = Rng::with_seed(seed);
            let mut bytes = batch_of(&mut rng).0.to_vec();
            let place = rng.usize(..bytes.len());
            bytes[place] = rng.u8(..);
            let read = Reader::new(&bytes).and_then(|batch| batch.encoded().and(batch.decode::<Any>()));
            errors += usize::from(read.is_err());
        }
        assert!((1..2_000).contains(&errors), "{errors}");
    }
}

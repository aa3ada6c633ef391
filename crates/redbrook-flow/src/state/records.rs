//! Looks into segments without knowing the type of their records, each of which starts with its key.

use bytes::Bytes;
use redbrook_core::Result;

use super::Segment;
use crate::batch;
use crate::codec::{self, CodecError, Decoder, Layouts};
use crate::data;
use crate::event::Event;

/// Divides a segment's live records among so many tasks, and gives each task that gets any its share.
pub(crate) fn split_segment(segment: &Segment, tasks: usize) -> Result<Vec<(usize, Segment)>> {
    let split = || {
        let (reader, mut key) = (batch::Reader::new(&segment.bytes)?, Vec::new());
        let mut shares: Vec<_> = (0..tasks).map(|_| None).collect();
        for Event { stamp, watermark, value } in reader.encoded()?.into_iter().skip(segment.trimmed) {
            key_of(value, reader.layouts(), &mut key)?;
            shares[data::partition_of(data::key_group(&key), tasks)]
                .get_or_insert_with(|| batch::Writer::with_layouts(reader.layouts().clone()))
                .push_encoded(stamp, watermark, value);
        }
        let shares = shares.into_iter().enumerate().filter_map(|(task, share)| Some((task, share?)));
        shares
            .map(|(task, mut share)| {
                Ok((task, Segment { table: segment.table, bytes: share.finish()?, trimmed: 0 }))
            })
            .collect::<Result<_, CodecError>>()
    };
    split().map_err(data::unreadable)
}

/// The records with this encoded key, trimmed or not, each with its place in the segment. Their values are as those of
/// fields are stored, with their names in place.
pub(super) fn records_of(segment: &[u8], wanted: &[u8]) -> Result<Vec<(usize, Event<Bytes>)>> {
    let (reader, mut key) = (batch::Reader::new(segment).map_err(data::unreadable)?, Vec::new());
    let mut records = Vec::new();
    for (place, event) in reader.encoded().map_err(data::unreadable)?.into_iter().enumerate() {
        key_of(event.value, reader.layouts(), &mut key).map_err(data::unreadable)?;
        if key == wanted {
            let mut value = Vec::new();
            data::append_expanded(event.value, reader.layouts(), &mut value)?;
            records
                .push((place, Event { stamp: event.stamp, watermark: event.watermark, value: value.into() }));
        }
    }
    Ok(records)
}

/// Makes `key` the plain MessagePack of a record's key.
fn key_of(record: &[u8], layouts: &Layouts, key: &mut Vec<u8>) -> Result<(), CodecError> {
    let mut decoder = Decoder::new(record, layouts);
    decoder.array()?;
    key.clear();
    codec::expand(decoder.rest(), layouts, key)
}

#[cfg(test)]
mod tests {
    use redbrook_core::Timestamp;
    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::event::Stamp;

    #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
    struct Shop {
        number: u32,
    }

    fn encoded(shop: Shop) -> Vec<u8> {
        let mut key = Vec::new();
        data::append(&shop, &mut key).unwrap();
        key
    }

    fn orders(count: u32) -> Bytes {
        let mut batch = batch::Writer::default();
        for order in 0..count {
            let stamp = Stamp::first_at(Timestamp::from_secs(order.into()));
            batch.push(stamp, Timestamp::MIN, &(Shop { number: order % 20 }, order)).unwrap();
        }
        batch.finish().unwrap()
    }

    #[test]
    fn each_live_record_goes_to_the_task_of_its_key_and_keeps_its_order() {
        let shares = split_segment(&Segment { table: 1, bytes: orders(100), trimmed: 30 }, 3).unwrap();
        assert_eq!(shares.len(), 3);
        for (task, Segment { table, bytes, trimmed }) in shares {
            let events = batch::Reader::new(&bytes).unwrap().decode::<(Shop, u32)>().unwrap();
            let owner =
                |order: u32| data::partition_of(data::key_group(&encoded(Shop { number: order % 20 })), 3);
            let found = events.iter().map(|event| (event.stamp.time.as_secs(), event.value.1));
            assert!(
                found.eq((30..100).filter(|&order| owner(order) == task).map(|order| (order.into(), order)))
            );
            assert_eq!((table, trimmed), (1, 0));
        }
    }

    #[test]
    fn the_records_of_a_key_are_found_and_need_no_layouts() {
        let shop = Shop { number: 7 };
        let records = records_of(&orders(50), &encoded(shop)).unwrap();
        let records = records.iter().map(|(place, event)| (*place, data::decode(&event.value).unwrap()));
        assert!(records.eq([7, 27, 47].map(|order| (order, (shop, order)))));
    }
}

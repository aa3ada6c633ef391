use redbrook_client::Command;
use redbrook_core::sink::{Delivery, Opening, Receipt, Sink};
use redbrook_core::{Cause, Error, Guarantee, JobId, Result};
use rmp::encode::{write_array_len, write_str_len, write_uint};

use super::{FieldsEncoder, Options, Stream, format};
use crate::keys::Destination;
use crate::script::{Script, millis, script};

/// What an `XADD` costs the server beside its fields, in arguments.
const ENTRY_COST: usize = 9;

static DELIVER: Script = script!("allow-oom", "../now.lua", "../marker.lua", "deliver.lua");

impl<T: Send + 'static, F: FieldsEncoder<T>> Sink for Stream<T, F> {
    type Item = T;

    fn name(&self) -> String {
        self.options.name()
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    /// It cuts a long delivery into pieces itself.
    fn max_delivery_records(&self) -> usize {
        usize::MAX
    }

    fn encode(&self, record: &T, out: &mut Vec<u8>) -> Result<(), Cause> {
        format::encode(&*self.format, record, out)
    }

    fn show(&self, encoded: &[u8]) -> String {
        format::show(encoded)
    }

    fn destinations(&self) -> usize {
        self.options.destinations().len()
    }

    fn route(&self, record: &T) -> usize {
        self.hash_of_key.as_ref().map_or(0, |hash| hash(record) as usize % self.options.destinations().len())
    }

    async fn open(&self, _: &Opening) -> Result<()> {
        self.check_sink()?;
        for Destination { key, .. } in self.options.destinations() {
            self.options.server.check_type(key, "stream").await?;
        }
        Ok(())
    }

    async fn check(&self, opening: &Opening) -> Result<()> {
        self.open(opening).await
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        self.check_sink()?;
        self.options.deliver(delivery).await
    }

    async fn forget(&self, job: &JobId) -> Result<()> {
        self.options.server.forget_markers(job, self.options.destinations()).await
    }
}

impl<T, F> Stream<T, F> {
    fn check_sink(&self) -> Result<()> {
        let (options, has_key) = (&self.options, self.hash_of_key.is_some());
        options.check([
            (options.start.is_some(), "start is for reading, and this stream is written; leave it out"),
            (options.allow_gaps, "allow_gaps is for reading, and this stream is written; leave it out"),
            (
                options.max_record_size.is_some(),
                "max_record_size is for reading, and this stream is written; leave it out",
            ),
            (options.partitions.is_some() && !has_key, "partitions needs by, which gives each record's key"),
            (options.partitions.is_none() && has_key, "by chooses a partition, so it needs partitions"),
            (options.max_len == Some(0), "a max_len of 0 would remove every entry as it is written"),
            (
                options.max_age.is_some_and(|age| age.is_zero()),
                "a max_age of 0 would remove every entry as it is written",
            ),
        ])
    }
}

impl Options {
    fn destinations(&self) -> &[Destination] {
        self.destinations.get_or_init(|| self.keys().into_iter().map(Destination::new).collect())
    }

    /// `deliver.lua` describes the arguments.
    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        let destination = self.destinations().get(delivery.destination).ok_or_else(|| {
            Error::invalid(format!("{} has no partition {}", self.name(), delivery.destination))
        })?;
        let or_nothing = |limit: Option<u64>| limit.map(|limit| limit.to_string()).unwrap_or_default();
        let max_len = self.max_len.map(|entries| entries.min(i64::MAX as u64));
        let (max_len, max_age) = (or_nothing(max_len), or_nothing(self.max_age.map(millis)));
        let cost = |entry: &[u8]| ENTRY_COST + format::parts(entry).count();
        let add = |entries: &[&[u8]], call: &mut Command| {
            call.push_payload([self.pack(entries)?.into()]);
            Ok(())
        };
        self.server.deliver(delivery, (&DELIVER, destination), [&max_len, &max_age], cost, add).await
    }

    /// The server reads one argument of MessagePack sooner than an argument for each name and value.
    fn pack(&self, entries: &[&[u8]]) -> Result<Vec<u8>> {
        let counts = Vec::from_iter(entries.iter().map(|entry| format::parts(entry).count() as u32));
        // The script would fail at such an entry, with those before it written.
        if counts.iter().any(|count| *count == 0 || count % 2 == 1) {
            return Err(Error::damaged(format!(
                "a record for {} was not encoded by it; start the job again with --reset",
                self.name()
            )));
        }
        let mut packed = Vec::with_capacity(entries.iter().map(|entry| entry.len()).sum());
        write_array_len(&mut packed, counts.iter().map(|count| count + 1).sum()).map_err(Error::failed)?;
        for (entry, count) in entries.iter().zip(counts) {
            write_uint(&mut packed, count.into()).map_err(Error::failed)?;
            for part in format::parts(entry) {
                write_str_len(&mut packed, part.len() as u32).map_err(Error::failed)?;
                packed.extend_from_slice(part);
            }
        }
        Ok(packed)
    }
}

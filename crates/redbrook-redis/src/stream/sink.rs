use redbrook_client::Command;
use redbrook_core::sink::{Delivery, Opening, Receipt, Sink};
use redbrook_core::{Cause, Error, Guarantee, JobId, Marker, Result};

use super::{FieldsEncoder, Options, Stream, format};
use crate::keys::Destination;
use crate::script::{REMOVE, Script, millis, script};

static DELIVER: Script = script!("allow-oom", "../now.lua", "deliver.lua");

impl<T: Send + 'static, F: FieldsEncoder<T>> Sink for Stream<T, F> {
    type Item = T;

    fn name(&self) -> String {
        self.options.name()
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn encode(&self, record: &T, out: &mut Vec<u8>) -> Result<(), Cause> {
        format::encode(&*self.format, record, out)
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
            let found: String = self.options.server.call(Command::new("TYPE").key(key)).await?;
            if found != "stream" && found != "none" {
                return Err(Error::failed(format!(
                    "the key {key} holds a {found}, not a stream; write to another key, or delete this one"
                )));
            }
        }
        Ok(())
    }

    async fn check(&self, opening: &Opening) -> Result<()> {
        self.open(opening).await
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        self.check_sink()?;
        let held: String = self.options.server.write(&delivery.job, self.options.delivery(delivery)?).await?;
        let held: Marker = held.parse()?;
        Ok(if held == delivery.previous { Receipt::Taken } else { Receipt::Holds(held) })
    }

    async fn forget(&self, job: &JobId) -> Result<()> {
        let server = &self.options.server;
        let markers =
            self.options.destinations().iter().map(|destination| server.keys().markers(job, destination));
        // A server other than the store's has a count of its own.
        for key in markers.chain([server.keys().replicas(job)]) {
            server.write_outside_job::<()>(REMOVE.command().key(key)).await?;
        }
        Ok(())
    }
}

impl<T, F> Stream<T, F> {
    fn check_sink(&self) -> Result<()> {
        let (options, has_key) = (&self.options, self.hash_of_key.is_some());
        options.check([
            (options.start.is_some(), "start is for reading, and this stream is written; leave it out"),
            (options.allow_gaps, "allow_gaps is for reading, and this stream is written; leave it out"),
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

    /// The call of `deliver.lua`, which describes the arguments.
    fn delivery(&self, delivery: &Delivery) -> Result<Command> {
        let destination = self.destinations().get(delivery.destination).ok_or_else(|| {
            Error::invalid(format!("{} has no partition {}", self.name(), delivery.destination))
        })?;
        let or_nothing = |limit: Option<u64>| limit.map(|limit| limit.to_string()).unwrap_or_default();
        let max_len = self.max_len.map(|entries| entries.min(i64::MAX as u64));
        let mut command = DELIVER
            .command()
            .key(&destination.key)
            .key(self.server.keys().markers(&delivery.job, destination))
            .arg(format!("{} {}", delivery.task, delivery.step))
            .arg((delivery.previous.to_string(), delivery.marker.to_string()))
            .arg((or_nothing(max_len), or_nothing(self.max_age.map(millis))));
        for entry in delivery.records.iter() {
            let count = format::parts(entry).count();
            // The script would fail at this entry, with those before it written.
            if count == 0 || count % 2 == 1 {
                return Err(Error::damaged(format!(
                    "a record for {} was not encoded by it; start the job again with --reset",
                    self.name()
                )));
            }
            command.push_arg(count);
            format::parts(entry).for_each(|part| command.push_arg(part));
        }
        Ok(command)
    }
}

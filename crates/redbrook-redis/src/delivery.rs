//! What the sinks that write to one key at a time have in common.

use redbrook_client::Command;
use redbrook_core::sink::{Delivery, Receipt};
use redbrook_core::{Error, JobId, Marker, Result};

use crate::keys::Destination;
use crate::script::{REMOVE, Script};
use crate::server::Server;

/// The field that holds a task's marker.
pub(crate) fn sender(delivery: &Delivery) -> String {
    format!("{} {}", delivery.task, delivery.step)
}

impl Server {
    /// Fails if `key` holds anything but a `kind`.
    pub(crate) async fn check_type(&self, key: &str, kind: &str) -> Result<()> {
        match self.call::<String>(Command::new("TYPE").key(key)).await? {
            found if found == kind || found == "none" => Ok(()),
            found => Err(Error::failed(format!(
                "the key {key} holds a {found}, not a {kind}; write to another key, or delete this one"
            ))),
        }
    }

    /// The call of a script that starts with `marker.lua`, up to the arguments of its own.
    pub(crate) fn start_delivery(&self, script: &Script, delivery: &Delivery, to: &Destination) -> Command {
        let command = script.command().key(&to.key).key(self.keys().markers(&delivery.job, to));
        command.arg((sender(delivery), delivery.previous.to_string(), delivery.marker.to_string()))
    }

    pub(crate) async fn deliver(&self, delivery: &Delivery, call: Command) -> Result<Receipt> {
        let held: Marker = self.write::<String>(&delivery.job, call).await?.parse()?;
        Ok(if held == delivery.previous { Receipt::Taken } else { Receipt::Holds(held) })
    }

    pub(crate) async fn forget_markers(&self, job: &JobId, destinations: &[Destination]) -> Result<()> {
        let markers = destinations.iter().map(|destination| self.keys().markers(job, destination));
        // A server other than the store's has a count of its own.
        for key in markers.chain([self.keys().replicas(job)]) {
            self.write_outside_job::<()>(REMOVE.command().key(key)).await?;
        }
        Ok(())
    }
}

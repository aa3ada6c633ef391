use lapin::options::{BasicConsumeOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Connection, Consumer};
use redbrook_core::Result;
use tokio::runtime::Handle;

use super::error::{ACCESS_REFUSED, Explain, NOT_FOUND, RESOURCE_LOCKED, code};

/// A lock that ends with its holder: an exclusive queue keeps other connections out, and an exclusive consumer keeps
/// out the rest of this one.
pub(super) struct Lock {
    channel: Channel,
    consumer: Consumer,
    runtime: Handle,
}

impl Lock {
    /// `None` if it is taken.
    pub(super) async fn try_take(connection: &Connection, name: &ShortString) -> Result<Option<Self>> {
        let action = format!("take the lock `{name}`");
        let channel = connection.create_channel().await.doing(&action)?;
        let mut arguments = FieldTable::default();
        // A queue that never had a consumer does not auto-delete.
        arguments.insert("x-expires".into(), 10_000.into());
        match channel
            .queue_declare(name.clone(), QueueDeclareOptions::exclusive().auto_delete(), arguments)
            .await
        {
            Err(error) if matches!(code(&error), Some(RESOURCE_LOCKED | NOT_FOUND)) => return Ok(None),
            declared => declared.doing(&action)?,
        };
        let options = BasicConsumeOptions { exclusive: true, ..BasicConsumeOptions::default() };
        match channel
            .basic_consume(name.clone(), ShortString::default(), options, FieldTable::default())
            .await
        {
            Err(error) if code(&error) == Some(ACCESS_REFUSED) && error.to_string().contains("exclusive") => {
                Ok(None)
            }
            Err(error) if matches!(code(&error), Some(RESOURCE_LOCKED | NOT_FOUND)) => Ok(None),
            consumer => {
                Ok(Some(Self { consumer: consumer.doing(action)?, channel, runtime: Handle::current() }))
            }
        }
    }

    /// Returns when another can take it. Dropping it frees it too, a little later.
    pub(super) async fn release(self) -> Result<()> {
        let deleted = self.channel.queue_delete(self.consumer.queue(), QueueDeleteOptions::default()).await;
        deleted.map(drop).doing("release a lock")
    }
}

/// Left to itself, lapin would cancel and close side by side, and a cancel that comes second ends the whole connection.
impl Drop for Lock {
    fn drop(&mut self) {
        let (channel, consumer) = (self.channel.clone(), self.consumer.clone());
        self.runtime.spawn(async move {
            if let Err(error) = channel.close(REPLY_SUCCESS, "OK".into()).await {
                tracing::debug!("a lock's channel was lost before it was closed: {error}");
            }
            drop(consumer);
        });
    }
}

//! While a server has lost a topic's settings, a new producer takes the topic for one stream, which no consumer reads.

use std::time::Duration;

use redbrook_client::Command;
use redbrook_core::Result;

use super::RedisBroker;

impl RedisBroker {
    /// After `delay`, moves what is in that stream to the topic's partitions, in the background.
    pub(super) fn gather_strays(&self, topic: &str, delay: Duration) {
        tracing::warn!(
            "in {delay:?}, what was sent meanwhile is moved from the stream {topic} to its partitions"
        );
        let (broker, topic) = (self.clone(), topic.to_owned());
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            if let Err(error) = broker.move_strays(&topic).await {
                tracing::error!(
                    "no consumer reads what is left in the stream {topic}; send it again: {error}"
                );
            }
        });
    }

    async fn move_strays(&self, name: &str) -> Result<()> {
        let topic = self.topic(name);
        loop {
            let oldest = Command::new("XRANGE").key(name).arg(("-", "+", "COUNT", 1)).safe_to_repeat();
            let mut entries: Vec<(String, Vec<Vec<u8>>)> = self.call(oldest).await?;
            let Some((id, fields)) = entries.pop() else { return Ok(()) };
            let pairs: Vec<_> =
                fields.as_chunks().0.iter().map(|[name, value]| (name.clone(), value.clone())).collect();
            topic.add(pairs).await?;
            self.call::<()>(Command::new("XDEL").key(name).arg(id).safe_to_repeat()).await?;
        }
    }
}

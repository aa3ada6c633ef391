//! A quorum queue drops a message that has been given back too often, and each restart of a job gives back all that it
//! had not committed. So a job moves such messages to a queue with no limit, which it reads first to keep their order.

use std::sync::Arc;
use std::time::Duration;

use lapin::Connection;
use lapin::types::ShortString;
use redbrook_core::{Error, Result};
use tokio::time::timeout;

use super::layout::Layout;
use super::line::{Line, OpenLine};
use super::returned::Returned;
use super::{RabbitMq, wire};

/// How long a message that was counted may take to come. It may have expired since.
const PATIENCE: Duration = Duration::from_secs(2);
const FIRST_DELIVERY: Duration = Duration::from_millis(250);
/// The prefetch until the size of the messages is known.
const FIRST_PREFETCH: u16 = 16;

/// What a job reads: its queue, and ahead of that the messages that were moved out of it.
pub(super) struct Backlog {
    pub(super) rabbit: RabbitMq,
    pub(super) layout: Arc<Layout>,
    pub(super) connection: Arc<Connection>,
    pub(super) queue: ShortString,
    pub(super) tag: ShortString,
    /// The most messages to prefetch, and about the most bytes.
    pub(super) prefetch: u16,
    pub(super) prefetch_bytes: usize,
}

impl Backlog {
    /// Consumes the queue that has the oldest messages. Also counts the messages of both queues.
    pub(super) async fn open(&self) -> Result<(OpenLine, usize)> {
        let place = Returned { connection: &self.connection, layout: &self.layout, queue: &self.queue };
        let first_prefetch = self.prefetch.min(FIRST_PREFETCH);
        loop {
            let (line, count) = self.line_of(&self.queue).await?;
            if let Some(found) = place.find().await? {
                let (returned, moved) = self.line_of(found.name()).await?;
                returned.start(first_prefetch).await?;
                // A quorum queue that is starting up counts none, and a consumer waits for it.
                if moved > 0 || timeout(FIRST_DELIVERY, returned.arrival()).await.is_ok() {
                    return Ok((returned, moved + count));
                }
                returned.close().await?;
            }
            line.start(first_prefetch).await?;
            // What was given back comes first.
            let has_come = count > 0 && timeout(PATIENCE, line.arrival()).await.is_ok();
            if !has_come || line.peek(1).first().is_none_or(|first| wire::returns_of(first) < wire::WORN) {
                return Ok((line, count));
            }
            // One that is on its way at the stop would be given back once more.
            timeout(PATIENCE, line.arrivals(count.min(first_prefetch.into()))).await.ok();
            self.fit_prefetch(&line).await?;
            let more = line.prefetch().filter(|&now| now != first_prefetch).unwrap_or(0);
            timeout(PATIENCE, line.arrivals(count.min(usize::from(first_prefetch) + usize::from(more))))
                .await
                .ok();
            line.stop().await?;
            if let Err(error) =
                place.append(&self.rabbit, &line, &Vec::from_iter(&line.peek(usize::MAX))).await
            {
                let queue = &self.queue;
                tracing::warn!("more restarts may take messages of `{queue}` to its delivery limit: {error}");
                line.start(first_prefetch).await?;
                return Ok((line, count));
            }
            line.land_acks(false).await?;
            line.close().await?;
        }
    }

    /// AMQP limits what the broker sends ahead by count alone, so the count follows the size of the messages.
    pub(super) async fn fit_prefetch(&self, line: &Arc<Line>) -> Result<()> {
        let fits = (self.prefetch_bytes / line.usual_size().max(1)).max(2);
        let wanted = u16::try_from(fits).unwrap_or(u16::MAX).min(self.prefetch);
        match line.prefetch() {
            Some(now)
                if now <= wanted / 2 || now / 2 >= wanted || (now < wanted && wanted == self.prefetch) =>
            {
                line.restart_if_full(wanted).await
            }
            _ => Ok(()),
        }
    }

    /// A line that does not consume yet, and its queue's length.
    async fn line_of(&self, queue: &ShortString) -> Result<(OpenLine, usize)> {
        let line = OpenLine::new(&self.connection, None, queue.clone(), self.tag.clone()).await?;
        let found = line.inspect(queue).await?;
        if found.consumer_count() > 0 {
            let fix = "stop it, or give the job a queue of its own";
            return Err(Error::unavailable(format!("RabbitMQ queue {queue} has another consumer; {fix}")));
        }
        Ok((line, found.message_count() as usize))
    }
}

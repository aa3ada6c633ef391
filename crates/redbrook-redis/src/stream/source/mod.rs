mod fetcher;
mod position;
mod reader;
mod start;
mod summary;

use std::sync::Arc;

use fetcher::Fetcher;
pub use position::StreamPosition;
pub use reader::StreamReader;
use redbrook_core::source::{Lag, Source, Split};
use redbrook_core::{Cause, DEFAULT_MAX_RECORD_SIZE, DeadLetter, ErrorKind, Result};
pub use start::Start;
use summary::Summary;

use super::{FieldsDecoder, Stream};
use crate::error::explain;
use crate::script::{Script, script};

static CONFIRM: Script = script!("allow-oom", "confirm.lua");

impl<T: Send + 'static, F: FieldsDecoder<T>> Source for Stream<T, F> {
    type Item = T;
    type Position = StreamPosition;
    type Reader = StreamReader<T, F>;

    fn name(&self) -> String {
        self.options.name()
    }

    async fn splits(&self) -> Result<Vec<String>> {
        self.check_source()?;
        Ok(self.options.keys())
    }

    async fn open(&self, split: Split<StreamPosition>) -> Result<Self::Reader> {
        self.check_source()?;
        let key: Arc<str> = split.name.as_str().into();
        let fetcher = Fetcher::open(&self.options, split).await?;
        Ok(StreamReader::new(key, Arc::clone(&self.format), self.record_size_limit(), fetcher.spawn()))
    }

    async fn check(&self, split: Split<StreamPosition>) -> Result<()> {
        Fetcher::open(&self.options, split).await?.check().await
    }

    async fn confirm(&self, split: Split<StreamPosition>) -> Result<()> {
        let Some(position) = split.position.filter(|_| self.options.has_group) else { return Ok(()) };
        let server = &self.options.server;
        let group = server.keys().group(&split.job);
        let read = position.passed.and_then(|passed| i64::try_from(passed).ok()).unwrap_or(-1);
        let command = CONFIRM.command().key(&split.name).arg((&group, position.after.to_string(), read));
        let Err(error) = server.for_reading().await?.call::<()>(command.safe_to_repeat()).await else {
            return Ok(());
        };
        let is_replica = error.code() == Some("READONLY");
        let error = explain(error);
        if error.kind() == ErrorKind::Unavailable && !is_replica {
            return Err(error);
        }
        // The job does not depend on the group, so it can read a stream that it may not write.
        self.options.lag_warning.get_or_init(|| {
            tracing::warn!("stream {}: the group {group} cannot show the job's lag: {error}", split.name);
        });
        Ok(())
    }

    async fn lag(&self, split: Split<StreamPosition>) -> Result<Lag> {
        let reply = self.options.server.for_reading().await?.call_raw(Summary::command(&split.name)).await;
        let now = Summary::read(&split.name, reply)?;
        let passed = split.position.and_then(|position| now.passed_at(position.after).or(position.passed));
        Ok(Lag::of_records(passed.map(|passed| now.added.saturating_sub(passed))))
    }

    fn can_reread(&self) -> bool {
        true
    }

    async fn reread(&self, _: &str, letters: &[DeadLetter]) -> Result<Vec<Result<T, Cause>>> {
        Ok(letters.iter().map(|letter| self.format.reread(letter)).collect())
    }

    fn record_size_limit(&self) -> usize {
        self.options.max_record_size.unwrap_or(DEFAULT_MAX_RECORD_SIZE)
    }

    fn has_message_times(&self) -> bool {
        true
    }
}

impl<T, F> Stream<T, F> {
    fn check_source(&self) -> Result<()> {
        self.options.check([
            (self.options.max_len.is_some(), "max_len is for writing, and this stream is read; leave it out"),
            (self.options.max_age.is_some(), "max_age is for writing, and this stream is read; leave it out"),
            (self.hash_of_key.is_some(), "by is for writing, and this stream is read; leave it out"),
        ])
    }
}

//! Reads the binary log as a replica does.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use mysql_async::{BinlogStream, BinlogStreamRequest, GnoInterval, Row, Sid};
use mysql_common::packets::Tag;
use redbrook_core::{Error, Result};
use tokio::time::{Instant, timeout_at};

use super::link::grant;
use super::transaction::Decoder;
use super::types::Types;
use crate::database::changes::contract::{Entry, Log, gap};
use crate::database::changes::mark::{Gtids, Mark};
use crate::mysql::server::{Explain, Server};
use crate::mysql::session::MySqlSession;

/// The server is asked for a sign of life each second.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

pub(super) struct Binlog {
    server: Arc<Server>,
    grant: String,
    events: BinlogStream,
    decoder: Decoder,
    /// It is kept here, since `receive` may be cancelled.
    loading: Option<BoxFuture<'static, Result<Types>>>,
    silent_since: Option<Instant>,
}

impl Binlog {
    pub(super) async fn open(
        server: &Arc<Server>,
        from: &Mark,
        tables: &[Arc<str>],
        folds_names: bool,
    ) -> Result<Self> {
        let decoder = Decoder::new(from.clone(), tables, Types::load(server.clone()).await?, folds_names);
        let mut session = MySqlSession::connect(server).await?;
        session
            .query::<Row>("SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000")
            .await?;
        // A server drops the replica whose id another one takes.
        let request = BinlogStreamRequest::new(fastrand::u32(1 << 30..1 << 31));
        let request = match from {
            Mark::File { file, offset, .. } => request.with_filename(file.as_bytes()).with_pos(*offset),
            Mark::Gtids(read) => request.with_gtid().with_gtid_set(sids(read)?),
            Mark::Lsn(_) => return Err(gap("the job's position is not one in a binary log")),
        };
        let grant = grant(&session);
        let events = session.connection.get_binlog_stream(request).await.or_ask(server, &grant)?;
        Ok(Self { server: server.clone(), grant, events, decoder, loading: None, silent_since: None })
    }
}

fn sids(set: &Gtids) -> Result<Vec<Sid<'static>>> {
    let sid = |origin: &str, ranges: &[(u64, u64)]| {
        let (uuid, tag) = origin.split_once(':').map_or((origin, None), |(uuid, tag)| (uuid, Some(tag)));
        let uuid = data_encoding::HEXLOWER.decode(uuid.replace('-', "").as_bytes()).ok()?.try_into().ok()?;
        let intervals = ranges.iter().map(|&(first, last)| GnoInterval::new(first, last.saturating_add(1)));
        let sid = Sid::new(uuid).with_intervals(intervals.collect());
        Some(match tag {
            Some(tag) => sid.with_tag(Tag::new(tag.to_owned()).ok()?),
            None => sid,
        })
    };
    set.0
        .iter()
        .map(|(origin, ranges)| {
            sid(origin, ranges).ok_or_else(|| Error::failed(format!("{origin} is not a GTID's origin")))
        })
        .collect()
}

#[async_trait]
impl Log for Binlog {
    fn next(&mut self) -> Result<Option<Entry>> {
        Ok(self.decoder.entries.pop_front())
    }

    async fn receive(&mut self) -> Result<()> {
        let server = &*self.server;
        if std::mem::take(&mut self.decoder.has_stale_types) {
            self.loading = Some(Box::pin(Types::load(self.server.clone())));
        }
        if let Some(loading) = &mut self.loading {
            let types = loading.await;
            self.loading = None;
            self.decoder.learn(types?);
        }
        let deadline = *self.silent_since.get_or_insert_with(Instant::now) + LONGEST_SILENCE;
        let event = timeout_at(deadline, self.events.next()).await;
        self.silent_since = None;
        let event =
            event.map_err(|_| server.lost(format_args!("it has been silent for {LONGEST_SILENCE:?}")))?;
        let event = event.ok_or_else(|| server.lost("it has ended the log"))?.or_ask(server, &self.grant)?;
        let decoded = self.decoder.decode(&event);
        decoded.map_err(|cause| {
            gap(format_args!("the event before {} on {server} cannot be read: {cause}", self.decoder.place()))
        })
    }
}

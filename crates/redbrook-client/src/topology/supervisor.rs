use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::cluster::ClusterWatch;
use super::sentinel::SentinelWatch;
use super::{Router, gather, sentinel, visit};
use crate::backoff::Backoff;
use crate::handshake::Peer;
use crate::{Address, Deployment, Error, NodeInfo, Outcome, Problem, Result, Role, SlotMap};

/// However many redirects come, the map is fetched no more often than this.
const MIN_REFRESH_GAP: Duration = Duration::from_millis(20);

/// A caller's wish for a fresh slot map.
pub(crate) struct RefreshRequest {
    pub(crate) source: Option<Address>,
    pub(crate) done: oneshot::Sender<Result<()>>,
}

/// Keeps the slot map fresh until the client closes, then sees the client stop.
pub(crate) async fn supervise(router: Arc<Router>, requests: mpsc::Receiver<RefreshRequest>) {
    let context = &router.context;
    let watch = match &context.config.sentinel {
        Some(sentinel) => Watch::Sentinel(SentinelWatch::new(&router, sentinel)),
        None => Watch::Unrecognised,
    };
    let mut supervisor = Supervisor { router: &router, watch };
    let work = async { tokio::join!(supervisor.run(requests), sentinel::listen(context)) };
    context.closed.run_until_cancelled(work).await;
    context.monitor.stop().await;
}

struct Supervisor<'a> {
    router: &'a Router,
    watch: Watch<'a>,
}

enum Watch<'a> {
    Unrecognised,
    Standalone,
    Sentinel(SentinelWatch<'a>),
    Cluster(ClusterWatch<'a>),
}

impl<'a> Supervisor<'a> {
    async fn run(&mut self, mut requests: mpsc::Receiver<RefreshRequest>) {
        let context = &self.router.context;
        let retry = &context.config.retry;
        let mut backoff = Backoff::new(retry);
        let (mut hint, mut request) = (None, None::<RefreshRequest>);
        loop {
            let source = request.as_ref().and_then(|request| request.source.as_ref());
            let result =
                self.refresh(source, hint.take()).await.map_err(|error| error.with_outcome(Outcome::NotSent));
            if let Err(error) = &result {
                if self.router.deployment().is_none() {
                    context.monitor.set_map_problems(vec![Problem::NoSlotMap(error.clone())]);
                }
                context.monitor.map_failed(error.clone());
            }
            let pause = if result.is_ok() && context.monitor.is_settled() {
                backoff = Backoff::new(retry);
                retry.refresh_interval
            } else {
                backoff.delay()
            };
            if let Some(request) = request.take() {
                drop(request.done.send(result));
            }
            sleep(MIN_REFRESH_GAP).await;
            tokio::select! {
                () = sleep(pause.saturating_sub(MIN_REFRESH_GAP)) => {}
                source = context.refresh_hinted() => hint = source,
                Some(next) = requests.recv() => request = Some(next),
            }
        }
    }

    /// Asks `source` alone if there is one; `hint` is only the first to be asked.
    async fn refresh(&mut self, source: Option<&Address>, hint: Option<Address>) -> Result<()> {
        if let Watch::Unrecognised = self.watch {
            self.watch = self.recognise().await?;
        }
        match &mut self.watch {
            Watch::Sentinel(sentinels) => sentinels.refresh(source).await,
            Watch::Cluster(cluster) => cluster.refresh(source, hint).await,
            Watch::Standalone | Watch::Unrecognised => Ok(()),
        }
    }

    /// Learns from any seed whether this is one server or a cluster.
    async fn recognise(&self) -> Result<Watch<'a>> {
        let context = &self.router.context;
        let config = &context.config;
        let visits = config.seeds.iter().map(|seed| visit(context, seed, Peer::DataServer));
        let (connection, greeting) = gather(visits, 1).await?.remove(0);
        let address = connection.address;
        let mistake = match greeting.deployment {
            Deployment::Cluster => return Ok(Watch::Cluster(ClusterWatch::new(self.router))),
            Deployment::Sentinel => "this is a sentinel; write redis+sentinel://host:port/service",
            Deployment::Standalone if config.seeds.len() > 1 => {
                "several seeds were given, but this server is not in a cluster; give one, or use redis+sentinel://"
            }
            Deployment::Standalone if config.min_replicas > 0 => {
                "min_replicas needs Cluster or Sentinel, but this server is standalone"
            }
            Deployment::Standalone => {
                let primary = NodeInfo { address, id: None, role: Role::Primary };
                self.router.install(Deployment::Standalone, SlotMap::single(primary, Vec::new()));
                context.monitor.set_map_problems(Vec::new());
                return Ok(Watch::Standalone);
            }
        };
        Err(Error::config(mistake).at(&address))
    }
}

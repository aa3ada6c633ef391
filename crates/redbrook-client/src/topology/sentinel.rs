use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;

use super::{Router, gather, visit};
use crate::backoff::Backoff;
use crate::connection::{CommandBatch, answer};
use crate::context::Context;
use crate::handshake::{self, Peer};
use crate::{
    Address, Command, Deployment, Error, ErrorKind, NodeInfo, Result, Role, Sentinel, SlotMap, resp,
};

/// The channels on which a sentinel announces a new primary, or a change among the replicas.
const ANNOUNCEMENTS: [&str; 5] = ["+switch-master", "+promoted-slave", "+slave", "+sdown", "-sdown"];

type Fields = HashMap<String, String>;

/// What one sentinel believes.
struct View {
    /// Rises with each failover.
    epoch: u64,
    primary: NodeInfo,
    replicas: Vec<NodeInfo>,
}

/// Follows the primary that the sentinels name.
pub(super) struct SentinelWatch<'a> {
    router: &'a Router,
    service: &'a str,
    /// The epoch of the view in use.
    epoch: u64,
}

impl<'a> SentinelWatch<'a> {
    pub(super) fn new(router: &'a Router, sentinel: &'a Sentinel) -> Self {
        Self { router, service: &sentinel.service, epoch: 0 }
    }

    /// Takes the newest view among a majority of the sentinels, or among as many as answer.
    pub(super) async fn refresh(&mut self, source: Option<&Address>) -> Result<()> {
        let context = &self.router.context;
        let sentinels = source.map_or(&context.config.seeds[..], std::slice::from_ref);
        let questions = sentinels.iter().map(|address| ask(context, address, self.service));
        let mut views = gather(questions, sentinels.len() / 2 + 1).await?;
        views.sort_by_key(|view| std::cmp::Reverse(view.epoch));
        let View { epoch, primary, replicas } = views.remove(0);

        let present = self.router.map().range_of(0).map(|range| range.primary.address.clone());
        if present.as_ref() != Some(&primary.address) {
            // An older view is from sentinels that lag, unless they were set up anew and our primary has stepped down.
            if let Some(present) = present.filter(|_| epoch < self.epoch)
                && check_primary(context, &present).await.is_ok()
            {
                return Ok(());
            }
            check_primary(context, &primary.address).await?;
        }
        self.epoch = epoch;
        let map = SlotMap::single(primary, replicas);
        let problems = map.problems(context.config.min_replicas);
        self.router.install(Deployment::Sentinel, map);
        context.monitor.set_map_problems(problems);
        Ok(())
    }
}

async fn check_primary(context: &Context, address: &Address) -> Result<()> {
    let (_, greeting) = visit(context, address, Peer::DataServer).await?;
    let message = "the sentinels name this server as the primary, but it is a replica";
    if greeting.is_primary { Ok(()) } else { Err(Error::new(ErrorKind::NotReady, message).at(address)) }
}

async fn ask(context: &Context, address: &Address, service: &str) -> Result<View> {
    let (mut connection, greeting) = visit(context, address, Peer::Sentinel).await?;
    if greeting.deployment != Deployment::Sentinel {
        return Err(Error::config(
            "this server is not a sentinel; give the sentinels' ports, or use redis://",
        )
        .at(address));
    }
    let questions = ["MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS"]
        .map(|what| Command::new("SENTINEL").arg((what, service)));
    let batch = CommandBatch::of(&questions, context.config.timeouts.connect);
    let mut replies = connection.exchange(context, &batch).await?.into_iter();
    let mut next = || answer(&mut replies, 1, address);

    let described: Fields = resp::decode(&next().map_err(|error| {
        Error::config(format!("cannot ask about the service {service:?}: {}", error.message())).at(address)
    })?)?;
    // During a failover this names the promoted replica, while the description is still of the old primary.
    let (host, port): (String, u16) = resp::decode(&next()?)?;
    let replicas: Vec<Fields> = resp::decode(&next()?)?;

    let primary_address = Address::new(&host, port);
    let mut nodes = replicas.iter().chain([&described]).filter_map(|fields| node(fields, Role::Primary));
    let primary = nodes.find(|node| node.address == primary_address);
    let is_up = |fields: &&Fields| fields.get("flags").is_some_and(|flags| !flags.contains("_down"));
    let replicas = replicas.iter().filter(is_up).filter_map(|fields| node(fields, Role::Replica));
    Ok(View {
        epoch: described.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or_default(),
        replicas: replicas.filter(|node| node.address != primary_address).collect(),
        primary: primary.unwrap_or(NodeInfo { address: primary_address, id: None, role: Role::Primary }),
    })
}

fn node(fields: &Fields, role: Role) -> Option<NodeInfo> {
    let address = Address::new(fields.get("ip")?, fields.get("port")?.parse().ok()?);
    Some(NodeInfo { address, id: fields.get("runid").filter(|id| !id.is_empty()).cloned(), role })
}

/// Listens to every sentinel, since after a manual failover the old primary takes writes for a while and gives
/// no sign that they will be lost.
pub(super) async fn listen(context: &Context) {
    let sentinels = context.config.seeds.iter().filter(|_| context.config.sentinel.is_some());
    join_all(sentinels.map(|address| async move {
        let mut backoff = Backoff::new(&context.config.retry);
        loop {
            let Err(error) = listen_to(context, address).await;
            tracing::debug!(sentinel = %address, "not listening to a sentinel: {}", error.message());
            backoff.wait().await;
        }
    }))
    .await;
}

async fn listen_to(context: &Context, address: &Address) -> Result<Infallible> {
    let (mut connection, _) = handshake::open(context, address, Peer::Sentinel).await?;
    let subscribe = Command::new("SUBSCRIBE").arg(&ANNOUNCEMENTS);
    connection.write(&CommandBatch::of([&subscribe], context.config.timeouts.response)).await?;
    loop {
        let frame = connection.reader.next(Duration::MAX).await?;
        if let Some(error) = resp::error_in(&frame) {
            return Err(error);
        }
        // Confirmations count too: they cover whatever was announced while nobody listened.
        context.hint_refresh(None);
    }
}

//! Takes a call to its end: routes it, follows redirects, and repeats only what is safe to repeat.

use std::sync::Arc;

use bytes::Bytes;
use redis::{FromRedisValue, Value};
use tokio::time::{Instant, sleep_until};

use crate::backoff::deadline;
use crate::command::Slots;
use crate::connection::{CommandBatch, answer};
use crate::node::Node;
use crate::plan::Plan;
use crate::topology::Router;
use crate::{Address, Command, Deployment, Error, ErrorKind, Outcome, Result, resp};

/// Enough for a `MOVED`, an `ASK` and a script's reload in a row. Beyond that, nodes may be passing the
/// command back and forth, so each try waits.
const PROMPT_ATTEMPTS: u32 = 3;

/// The kind of connection that carries a call.
pub(crate) trait Lane {
    const MAY_BLOCK: bool;

    /// The node for commands without a key, if the lane has a preference.
    fn current_node(&self) -> Option<Arc<Node>>;

    /// Sends a batch. With `continues`, it makes sense only on the connection of the call before.
    async fn send(
        &mut self,
        node: &Arc<Node>,
        batch: CommandBatch,
        continues: bool,
        by: Instant,
    ) -> Result<Vec<Bytes>>;
}

/// Each node's one shared connection.
pub(crate) struct Shared;

impl Lane for Shared {
    const MAY_BLOCK: bool = false;

    fn current_node(&self) -> Option<Arc<Node>> {
        None
    }

    async fn send(
        &mut self,
        node: &Arc<Node>,
        batch: CommandBatch,
        _: bool,
        by: Instant,
    ) -> Result<Vec<Bytes>> {
        node.send(batch, by).await
    }
}

/// Where a command goes next.
#[derive(Clone, PartialEq)]
enum Hop {
    ByMap,
    Moved(Address),
    Ask(Address),
}

/// One command's progress.
struct Errand<'a> {
    command: &'a Command,
    /// `None` once the result is final.
    next: Option<Hop>,
    result: Result<Bytes>,
    with_source: bool,
    may_have_run: bool,
}

impl Errand<'_> {
    fn finish(self, attempts: u32) -> Result<Bytes> {
        self.result.map_err(|mut error| {
            if self.next.is_some() {
                error = error.with_note(format_args!("gave up after attempt {attempts}"));
            }
            if self.may_have_run { error.with_outcome(Outcome::Unknown) } else { error }
        })
    }
}

/// Runs commands and returns a result for each.
pub(crate) async fn dispatch<L: Lane>(
    router: &Router,
    lane: &mut L,
    commands: &[Command],
) -> Vec<Result<Bytes>> {
    let config = &router.context.config;
    let plan = match Plan::of(commands, &config.timeouts, L::MAY_BLOCK) {
        Ok(plan) => plan,
        Err(error) => return vec![Err(error); commands.len()],
    };
    let mut call = Call { router, plan, errands: errands(commands), should_pause: false };
    let mut attempts = 0;
    while let Some(hop) = call.errands.iter().find_map(|errand| errand.next.clone()) {
        if attempts == config.retry.max_attempts {
            break;
        }
        if std::mem::take(&mut call.should_pause) || attempts > PROMPT_ATTEMPTS {
            let resume = deadline(Instant::now(), config.retry.delay);
            if resume >= call.plan.last_retry {
                break;
            }
            let Ok(_place) = router.context.paused_calls.try_acquire() else {
                call.shed();
                break;
            };
            sleep_until(resume).await;
        }
        attempts += 1;
        if let Err(error) = call.attempt(lane, &hop).await {
            call.fail(&hop, &error);
        }
    }
    call.errands.into_iter().map(|errand| errand.finish(attempts)).collect()
}

fn errands(commands: &[Command]) -> Vec<Errand<'_>> {
    // A refused script would run after the commands behind it, so in a pipeline its first use carries the source.
    let mut loaded = Vec::new();
    let errands = commands.iter().map(|command| {
        let unloaded =
            command.script().filter(|script| commands.len() > 1 && !loaded.contains(&script.sha1()));
        loaded.extend(unloaded.map(|script| script.sha1()));
        let with_source = unloaded.is_some();
        Errand { command, next: Some(Hop::ByMap), result: Ok(Bytes::new()), with_source, may_have_run: false }
    });
    errands.collect()
}

struct Call<'a> {
    router: &'a Router,
    plan: Plan<'a>,
    errands: Vec<Errand<'a>>,
    should_pause: bool,
}

impl Call<'_> {
    /// Sends the commands that are bound for `hop`.
    async fn attempt(&mut self, lane: &mut impl Lane, hop: &Hop) -> Result<()> {
        if self.router.context.closed.is_cancelled() {
            return Err(Error::closed());
        }
        let node = self.node_for(lane, hop)?;
        let asking = matches!(hop, Hop::Ask(_)).then(|| Command::new("ASKING"));
        let mut batch = CommandBatch::new(self.plan.patience);
        for errand in bound_for(&mut self.errands, hop) {
            asking.iter().for_each(|asking| batch.push(asking, false));
            batch.push(errand.command, errand.with_source);
        }
        let continues = bound_for(&mut self.errands, hop).next().is_some_and(|first| first.command.is_wait());
        let mut replies = lane.send(&node, batch, continues, self.plan.deadline).await?.into_iter();

        let mut last_declined: Option<(Hop, Error)> = None;
        for errand in bound_for(&mut self.errands, hop) {
            errand.result = result_of(errand.command, asking.is_some(), &mut replies, &node.address);
            errand.next = None;
            if let Some((next, error)) = last_declined.as_ref().filter(|_| errand.command.is_wait()) {
                // It said nothing about the write that was declined, so it goes wherever that goes.
                (errand.next, errand.result) = (Some(next.clone()), Err(error.clone()));
            } else if let Err(error) = &errand.result
                && error.outcome() == Outcome::Answered
            {
                let next = if error.code() == Some("NOSCRIPT") && errand.command.script().is_some() {
                    (!std::mem::replace(&mut errand.with_source, true)).then(|| hop.clone())
                } else {
                    let next = next_hop(self.router, error, &node).filter(|_| self.plan.node.is_none());
                    self.should_pause |= next == Some(Hop::ByMap);
                    next
                };
                if let Some(next) = next {
                    let error = error.clone().with_outcome(Outcome::NotSent);
                    (errand.next, errand.result) = (Some(next.clone()), Err(error.clone()));
                    last_declined = Some((next, error));
                }
            }
        }
        Ok(())
    }

    fn node_for(&self, lane: &impl Lane, hop: &Hop) -> Result<Arc<Node>> {
        let router = self.router;
        match (hop, self.plan.node, self.plan.slots) {
            (Hop::Moved(address) | Hop::Ask(address), ..) => Ok(router.redirected(address)),
            (_, Some(address), _) => router.member(address),
            (_, _, Slots::One(slot)) => router.primary(Some(slot)),
            (_, _, Slots::None) => lane.current_node().map_or_else(|| router.primary(None), Ok),
            (_, _, Slots::Several) if router.deployment() == Some(Deployment::Cluster) => {
                Err(Error::invalid_command(
                    "the keys are in different cluster slots; give them one hash tag, as in {user1}:a and {user1}:b",
                ))
            }
            (_, _, Slots::Several) => router.primary(None),
        }
    }

    /// Handles an attempt that brought no replies.
    fn fail(&mut self, hop: &Hop, error: &Error) {
        let was_sent = error.outcome() == Outcome::Unknown;
        let try_again = if was_sent {
            let mut sent = bound_for(&mut self.errands, hop).enumerate();
            error.is_transient()
                && sent.all(|(index, it)| it.command.repeatable || (index > 0 && it.command.is_wait()))
        } else {
            matches!(error.kind(), ErrorKind::NotReady | ErrorKind::Connect)
                || (error.kind() == ErrorKind::NodeRemoved && self.plan.node.is_none())
        };
        self.should_pause = true;
        for errand in bound_for(&mut self.errands, hop) {
            errand.may_have_run |= was_sent;
            errand.result = Err(error.clone());
            errand.next = Some(Hop::ByMap);
        }
        if !try_again {
            self.errands.iter_mut().for_each(|errand| errand.next = None);
        }
    }

    /// Ends the call with its last errors, for lack of room to wait.
    fn shed(&mut self) {
        for errand in &mut self.errands {
            if let (Some(_), Err(error)) = (errand.next.take(), &mut errand.result) {
                *error = error.clone().with_note(format_args!(
                    "too many calls wait to be tried again; send less, or raise limits.max_waiting"
                ));
            }
        }
    }
}

/// Takes one command's replies. A server that refuses the `ASKING` or `MULTI` before a command may still run it.
fn result_of(
    command: &Command,
    after_asking: bool,
    replies: &mut impl Iterator<Item = Bytes>,
    from: &Address,
) -> Result<Bytes> {
    let multi_replies = usize::from(command.is_transaction());
    let asking = answer(replies, usize::from(after_asking), from);
    let multi = answer(replies, multi_replies, from);
    match (multi, answer(replies, command.reply_count() - multi_replies, from)) {
        (Err(error), _) => Err(error
            .with_note(format_args!("MULTI was refused, so its commands came outside a transaction"))
            .with_outcome(Outcome::Unknown)),
        (_, Err(error)) if error.code() == Some("MOVED") => asking.and(Err(error)),
        (_, result) => result,
    }
}

fn bound_for<'e, 'c>(errands: &'e mut [Errand<'c>], hop: &Hop) -> impl Iterator<Item = &'e mut Errand<'c>> {
    errands.iter_mut().filter(move |errand| errand.next.as_ref() == Some(hop))
}

/// Where to try again, if `error` says that the command did not run and could.
fn next_hop(router: &Router, error: &Error, node: &Node) -> Option<Hop> {
    let from = &node.address;
    match (error.code()?, router.deployment()?) {
        ("MOVED", Deployment::Cluster) => {
            let target = redirect_target(error, from);
            router.context.hint_refresh(target.as_ref());
            Some(target.map_or(Hop::ByMap, Hop::Moved))
        }
        ("ASK", Deployment::Cluster) => Some(redirect_target(error, from).map_or(Hop::ByMap, Hop::Ask)),
        ("CLUSTERDOWN" | "MASTERDOWN" | "READONLY", Deployment::Cluster | Deployment::Sentinel) => {
            router.context.hint_refresh(None);
            Some(Hop::ByMap)
        }
        ("MASTERDOWN" | "READONLY", Deployment::Standalone) => {
            node.doubt();
            node.has_been_primary().then_some(Hop::ByMap)
        }
        ("TRYAGAIN", Deployment::Cluster) | ("LOADING", _) => Some(Hop::ByMap),
        _ => None,
    }
}

/// Reads `MOVED 3999 host:port`, where an IPv6 host has no brackets.
fn redirect_target(error: &Error, from: &Address) -> Option<Address> {
    let (host, port) = error.message().split(' ').nth(2)?.rsplit_once(':')?;
    Some(from.announced(host, port.parse().ok().filter(|&port| port != 0 && host != "?")?))
}

/// The result of a call of one command.
pub(crate) fn only(mut results: Vec<Result<Bytes>>) -> Result<Bytes> {
    results.pop().expect("dispatch gives a result for each command")
}

/// Converts a pipeline's replies as one array, or fails with the first error.
pub(crate) fn decode_all<T: FromRedisValue>(results: &[Result<Bytes>]) -> Result<T> {
    let outcomes =
        || results.iter().map(|result| result.as_ref().map_or_else(Error::outcome, |_| Outcome::Answered));
    let values = results.iter().map(|result| resp::to_value(result.as_ref().map_err(Error::clone)?));
    match values.collect() {
        Ok(values) => resp::convert(Value::Array(values)),
        // Some commands ran and some did not, so the pipeline as a whole is neither answered nor safe to send again.
        Err(error) if outcomes().any(|outcome| outcome != error.outcome()) => {
            Err(error.with_outcome(Outcome::Unknown))
        }
        Err(error) => Err(error),
    }
}

//! Carries out verdicts.
//!
//! In an ordered group no acknowledgement may land before an earlier one, or after the partition has moved. A message
//! would then come again without those that followed it. So there one script takes a whole batch, and checks the lease.

use std::collections::HashSet;
use std::mem::take;
use std::time::Duration;

use redbrook_client::Command;
use redbrook_core::Result;
use redbrook_core::broker::{DeadMessage, Delivery, Settlement, Tally, Verdict};
use serde_json::json;

use super::Member;
use super::holds::Grip;
use super::partition::Partition;
use crate::queue::scripts::SETTLE;
use crate::queue::ticket::{Ticket, write_tally};
use crate::queue::{AfterAck, BATCH};
use crate::script::millis;

/// The arguments of `settle.lua` for one message: a verb, a ticket, a tally and a delay.
type Step = (&'static str, String, String, u64);

fn step(ticket: Ticket, verdict: &Verdict) -> Step {
    let (verb, tally, delay) = match verdict {
        Verdict::Ack | Verdict::DeadLetter { .. } => ("ack", String::new(), Duration::ZERO),
        Verdict::Hold(tally) => ("hold", write_tally(*tally, ""), Duration::ZERO),
        Verdict::Release(tally) => ("wait", write_tally(*tally, ""), Duration::ZERO),
        Verdict::Retry { attempt, delay, cause } => ("wait", write_tally(Tally::at(*attempt), cause), *delay),
    };
    (verb, ticket.to_string(), tally, millis(delay))
}

/// A batch of verdicts, sorted by what each needs.
#[derive(Default)]
struct Plan<'a> {
    /// The ids for which `XACK` is enough.
    plain_acks: Vec<&'a str>,
    steps: Vec<Step>,
    given_up: Vec<(Ticket, DeadMessage)>,
    ending: Vec<Grip>,
    after_ack: AfterAck,
    /// Of the lease under which they were made, in an ordered group.
    epoch: Option<u64>,
}

impl Member {
    pub(super) async fn settle_in(&self, partition: &Partition, settlements: &[&Settlement]) -> Result<()> {
        for batch in settlements.chunks(BATCH) {
            self.carry_out(partition, self.plan(partition, batch)).await?;
        }
        let may_hand_over = {
            let state = partition.state();
            state.is_yielding() && state.holds.is_empty()
        };
        if may_hand_over { self.beat(partition, &[], false).await } else { Ok(()) }
    }

    fn plan<'a>(&self, partition: &Partition, batch: &[&'a Settlement]) -> Plan<'a> {
        let after_ack = self.view().layout.settings.after_ack;
        let mut state = partition.state();
        let mut plan =
            Plan { after_ack, epoch: self.membership.ordered.then_some(state.epoch), ..Plan::default() };
        for Settlement { delivery, verdict } in batch {
            let Some(grip) = Grip::of(delivery) else { continue };
            let Some(hold) = state.holds.get(grip) else { continue };
            let is_plain = after_ack == AfterAck::Keep && !hold.has_tally && !grip.ticket.is_replay;
            match verdict {
                Verdict::Ack if is_plain => plan.plain_acks.push(&delivery.id),
                Verdict::DeadLetter { attempts, cause } => {
                    plan.given_up.push((grip.ticket, self.letter(delivery, *attempts, cause)));
                }
                _ => plan.steps.push(step(grip.ticket, verdict)),
            }
            hold.is_ending = !matches!(verdict, Verdict::Hold(_));
            if hold.is_ending {
                plan.ending.push(grip);
            } else {
                hold.has_tally = true;
            }
        }
        plan
    }

    async fn carry_out(&self, partition: &Partition, mut plan: Plan<'_>) -> Result<()> {
        if !self.membership.ordered && !plan.plain_acks.is_empty() {
            let ack = Command::new("XACK").key(partition.place.stream()).arg(&partition.place.group);
            self.broker.call::<()>(ack.arg(take(&mut plan.plain_acks))).await?;
        }
        let letters = self.bury(partition, &mut plan).await?;
        let is_honoured = self.take_steps(partition, &plan, &plan.plain_acks, &plan.steps).await?.is_some();
        {
            let mut state = partition.state();
            plan.ending.into_iter().for_each(|grip| state.holds.end(grip));
        }
        if is_honoured && !letters.is_empty() {
            self.dead_letters.confirm(&partition.place, &letters).await?;
        }
        Ok(())
    }

    /// Writes the dead letters of the messages that are still this consumer's, and adds their acks to the plan.
    async fn bury(&self, partition: &Partition, plan: &mut Plan<'_>) -> Result<Vec<DeadMessage>> {
        let check = |(ticket, _): &(Ticket, _)| ("check", ticket.to_string(), String::new(), 0);
        let checks: Vec<Step> = plan.given_up.iter().map(check).collect();
        let still_held = self.take_steps(partition, plan, &[], &checks).await?.unwrap_or_default();
        let mut letters = Vec::new();
        for (ticket, letter) in take(&mut plan.given_up) {
            if still_held.contains(&ticket.to_string()) {
                plan.steps.push(step(ticket, &Verdict::Ack));
                letters.push(letter);
            }
        }
        self.dead_letters.add(&partition.place, &letters, &self.membership.dead_letters).await?;
        Ok(letters)
    }

    /// Returns the tickets that were checked and are still this consumer's, or nothing if the lease is gone.
    async fn take_steps(
        &self,
        partition: &Partition,
        plan: &Plan<'_>,
        plain_acks: &[&str],
        steps: &[Step],
    ) -> Result<Option<HashSet<String>>> {
        if plain_acks.is_empty() && steps.is_empty() {
            return Ok(Some(HashSet::new()));
        }
        let options = json!({
            "consumer": self.membership.consumer,
            "session": self.session,
            "epoch": plan.epoch,
            "after_ack": plan.after_ack,
            "plain_acks": plain_acks.len(),
        });
        let command = partition.place.command(&SETTLE, options).arg(plain_acks).arg(steps);
        let reply: Option<(HashSet<String>, Vec<String>)> = self.broker.call(command).await?;
        Ok(reply.map(|(still_held, lost)| {
            partition.state().report_lost(partition.place.stream(), &lost);
            still_held
        }))
    }

    fn letter(&self, delivery: &Delivery, attempts: u32, cause: &str) -> DeadMessage {
        let mut letter = DeadMessage::default();
        (letter.topic, letter.group) = (self.membership.topic.clone(), self.membership.group.clone());
        (letter.partition, letter.message_id) = (delivery.partition, delivery.id.to_string());
        (letter.attempts, letter.cause, letter.message) =
            (attempts, cause.to_owned(), delivery.message.clone());
        letter.payload_omitted = self.membership.dead_letters.omit_payload;
        // Where no payload could be made of an entry's fields, the headers hold them.
        if letter.payload_omitted && letter.message.payload.take().is_none() {
            letter.message.headers.clear();
        }
        letter
    }
}

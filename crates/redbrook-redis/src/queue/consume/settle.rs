//! Carries out verdicts.

use std::collections::HashSet;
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
        Verdict::Ack => ("ack", String::new(), Duration::ZERO),
        Verdict::DeadLetter { .. } => ("check", String::new(), Duration::ZERO),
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
    given_up: Vec<(Grip, DeadMessage)>,
    /// The holds that end with the acks and the steps.
    ending: Vec<Grip>,
}

impl Member {
    pub(super) async fn settle_in(&self, partition: &Partition, settlements: &[&Settlement]) -> Result<()> {
        let after_ack = self.view().layout.settings.after_ack;
        for batch in settlements.chunks(BATCH) {
            let Plan { plain_acks, steps, given_up, ending } = self.plan(partition, batch, after_ack);
            if !plain_acks.is_empty() {
                let ack = Command::new("XACK").key(partition.place.stream()).arg(&partition.place.group);
                self.broker.call::<()>(ack.arg(plain_acks)).await?;
            }
            let still_held = self.take_steps(partition, &steps, after_ack).await?;
            end(partition, ending);
            self.give_up(partition, given_up, &still_held, after_ack).await?;
        }
        let may_hand_over = {
            let state = partition.state();
            state.is_yielding() && state.holds.is_empty()
        };
        if may_hand_over { self.beat(partition, &[], false).await } else { Ok(()) }
    }

    fn plan<'a>(&self, partition: &Partition, batch: &[&'a Settlement], after_ack: AfterAck) -> Plan<'a> {
        let (mut plan, mut state) = (Plan::default(), partition.state());
        for Settlement { delivery, verdict } in batch {
            let Some(grip) = Grip::of(delivery) else { continue };
            let Some(hold) = state.holds.get(grip) else { continue };
            let is_plain = after_ack == AfterAck::Keep && !hold.has_tally && !grip.ticket.is_replay;
            match verdict {
                Verdict::Ack if is_plain => plan.plain_acks.push(&delivery.id),
                _ => plan.steps.push(step(grip.ticket, verdict)),
            }
            hold.is_ending = !matches!(verdict, Verdict::Hold(_));
            match verdict {
                Verdict::Hold(_) => hold.has_tally = true,
                Verdict::DeadLetter { attempts, cause } => {
                    plan.given_up.push((grip, self.letter(delivery, *attempts, cause)));
                }
                _ => plan.ending.push(grip),
            }
        }
        plan
    }

    /// Returns the tickets that were checked, and are still this consumer's.
    async fn take_steps(
        &self,
        partition: &Partition,
        steps: &[Step],
        after_ack: AfterAck,
    ) -> Result<HashSet<String>> {
        if steps.is_empty() {
            return Ok(HashSet::new());
        }
        let options = json!({ "consumer": self.membership.consumer, "after_ack": after_ack });
        let command = partition.place.command(&SETTLE, options).arg(steps);
        let (still_held, lost): (_, Vec<String>) = self.broker.call(command).await?;
        partition.state().report_lost(partition.place.stream(), &lost);
        Ok(still_held)
    }

    async fn give_up(
        &self,
        partition: &Partition,
        mut given_up: Vec<(Grip, DeadMessage)>,
        still_held: &HashSet<String>,
        after_ack: AfterAck,
    ) -> Result<()> {
        let ending = given_up.iter().map(|(grip, _)| *grip).collect();
        given_up.retain(|(grip, _)| still_held.contains(&grip.ticket.to_string()));
        if !given_up.is_empty() {
            let (acks, letters): (Vec<_>, Vec<_>) =
                given_up.into_iter().map(|(grip, letter)| (step(grip.ticket, &Verdict::Ack), letter)).unzip();
            self.dead_letters.add(&partition.place, &letters, &self.membership.dead_letters).await?;
            self.take_steps(partition, &acks, after_ack).await?;
            self.dead_letters.confirm(&partition.place, &letters).await?;
        }
        end(partition, ending);
        Ok(())
    }

    fn letter(&self, delivery: &Delivery, attempts: u32, cause: &str) -> DeadMessage {
        let mut letter = DeadMessage::default();
        (letter.topic, letter.group) = (self.membership.topic.clone(), self.membership.group.clone());
        (letter.partition, letter.message_id) = (delivery.partition, delivery.id.clone());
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

fn end(partition: &Partition, grips: Vec<Grip>) {
    let mut state = partition.state();
    grips.into_iter().for_each(|grip| state.holds.end(grip));
}

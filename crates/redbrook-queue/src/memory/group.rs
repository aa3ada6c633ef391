use std::collections::{BTreeMap, HashMap};
use std::mem::take;

use redbrook_core::broker::{
    DeadLetterQueue, Delivery, Fetched, Membership, Notice, Settlement, Tally, Verdict,
};
use redbrook_core::{Error, Result};
use tokio::time::Instant;
use wildmatch::WildMatch;

use super::dead::DeadLetters;
use super::progress::{Pending, Progress};
use super::topic::{Log, Stored};
use crate::later;

pub(super) struct Group {
    partitions: Vec<Progress>,
    /// By the order in which they joined.
    members: BTreeMap<u64, Member>,
    joined: u64,
    /// The partition that the next fetch starts at.
    turn: usize,
    /// By destination.
    dead: HashMap<Option<String>, DeadLetters>,
}

struct Member {
    membership: Membership,
    /// When it will be taken for dead, or `None` if it has been.
    expires: Option<Instant>,
    /// Whether it has been taken for dead since its last extension.
    lapsed: bool,
    notices: Vec<Notice>,
}

impl Member {
    fn renew(&mut self) {
        let silence = self.membership.claim_after.unwrap_or(Membership::CLAIM_AFTER);
        self.expires = Some(later(Instant::now(), silence));
    }
}

impl Group {
    pub(super) fn new(starts: impl Iterator<Item = u64>) -> Self {
        let partitions = starts.map(Progress::at).collect();
        Self { partitions, members: BTreeMap::new(), joined: 0, turn: 0, dead: HashMap::new() }
    }

    pub(super) fn join(&mut self, membership: &Membership) -> Result<u64> {
        let namesake =
            self.members.iter().find(|(_, other)| other.membership.consumer == membership.consumer);
        if let Some((&namesake, _)) = namesake {
            self.leave(namesake);
        }
        if self.members.values().any(|other| other.membership.ordered != membership.ordered) {
            return Err(Error::invalid(
                "some of its consumers keep an order and some do not; make them agree",
            ));
        }
        self.joined += 1;
        let mut member =
            Member { membership: membership.clone(), expires: None, lapsed: false, notices: Vec::new() };
        member.renew();
        self.members.insert(self.joined, member);
        self.share_out();
        Ok(self.joined)
    }

    pub(super) fn leave(&mut self, member: u64) {
        self.members.remove(&member);
        self.partitions.iter_mut().for_each(|progress| progress.abandon(member));
        self.share_out();
    }

    pub(super) fn catch_up(&mut self, partitions: usize, now: Instant) {
        self.partitions.resize_with(partitions, Progress::default);
        for (&number, member) in &mut self.members {
            if member.expires.take_if(|expires| *expires <= now).is_none() {
                continue;
            }
            member.lapsed = true;
            for (partition, progress) in (0..).zip(&mut self.partitions) {
                if progress.owner == Some(number) {
                    member.notices.push(Notice::Revoked { partition, epoch: progress.epoch });
                }
                progress.abandon(number);
            }
        }
        self.partitions.iter_mut().for_each(|progress| progress.wake(now));
        self.share_out();
    }

    /// Deals an ordered group's partitions to its living members. One moves only when nothing of it is held.
    fn share_out(&mut self) {
        let living =
            self.members.iter().filter(|(_, member)| member.membership.ordered && member.expires.is_some());
        let living: Vec<u64> = living.map(|(&number, _)| number).collect();
        for ((partition, progress), &due) in (0..).zip(&mut self.partitions).zip(living.iter().cycle()) {
            if progress.owner == Some(due) && !progress.yielding {
                continue;
            }
            if !progress.holds_any() {
                (progress.owner, progress.yielding) = (Some(due), false);
                progress.epoch += 1;
            } else if !progress.yielding
                && let Some(owner) = progress.owner.and_then(|owner| self.members.get_mut(&owner))
            {
                progress.yielding = true;
                owner.notices.push(Notice::Yield { partition, epoch: progress.epoch });
            }
        }
    }

    /// Notes that `member` is alive, and gives it its notices.
    fn hear(&mut self, member: u64) -> Result<(&Membership, Vec<Notice>)> {
        let replaced = || Error::fenced("another consumer has joined under this name; give each its own");
        let member = self.members.get_mut(&member).ok_or_else(replaced)?;
        member.renew();
        Ok((&member.membership, take(&mut member.notices)))
    }

    pub(super) fn fetch(&mut self, member: u64, logs: &[Log], limit: usize) -> Result<Fetched> {
        let (&Membership { ordered, .. }, mut notices) = self.hear(member)?;
        // Until it has heard what it lost, a message given to it anew could be mistaken for one of those.
        if self.members.get(&member).is_some_and(|member| member.lapsed) {
            return Ok(Fetched { notices, deliveries: Vec::new() });
        }
        let mut open: Vec<usize> = (0..logs.len()).map(|step| (self.turn + step) % logs.len()).collect();
        self.turn = self.turn.wrapping_add(1) % logs.len();
        let (mut deliveries, mut lost) = (Vec::new(), 0);
        while !open.is_empty() {
            open.retain(|&partition| {
                let progress = &mut self.partitions[partition];
                if deliveries.len() >= limit
                    || (ordered && (progress.owner != Some(member) || progress.yielding))
                {
                    return false;
                }
                let Some(mut delivery) = progress.take(&logs[partition], member, &mut lost) else {
                    return false;
                };
                delivery.partition = partition as u32;
                deliveries.push(delivery.into());
                true
            });
        }
        if lost > 0 {
            notices.push(Notice::Lost { count: lost, detail: "the topic was trimmed".into() });
        }
        Ok(Fetched { notices, deliveries })
    }

    pub(super) fn extend<'a>(
        &mut self,
        member: u64,
        held: impl Iterator<Item = &'a Delivery>,
    ) -> Result<Vec<Notice>> {
        let (&Membership { ordered, .. }, mut notices) = self.hear(member)?;
        let lapsed = self.members.get_mut(&member).is_some_and(|member| take(&mut member.lapsed));
        let mut taken: BTreeMap<u32, Vec<String>> = BTreeMap::new();
        for delivery in held.filter(|_| lapsed && !ordered) {
            if self.partitions[delivery.partition as usize].held_by(member, delivery).is_none() {
                taken.entry(delivery.partition).or_default().push(delivery.id.to_string());
            }
        }
        notices.extend(taken.into_iter().map(|(partition, ids)| Notice::Taken { partition, ids }));
        Ok(notices)
    }

    pub(super) fn settle(&mut self, member: u64, membership: &Membership, settlements: &[Settlement]) {
        for Settlement { delivery, verdict } in settlements {
            let progress = &mut self.partitions[delivery.partition as usize];
            let Some(pending) = progress.held_by(member, delivery) else { continue };
            let (tally, due) = match verdict {
                Verdict::Hold(tally) => {
                    pending.tally = *tally;
                    continue;
                }
                Verdict::Ack => (None, None),
                Verdict::Release(tally) => (Some(*tally), None),
                Verdict::Retry { attempt, delay, .. } => {
                    (Some(Tally::at(*attempt)), Some(later(Instant::now(), *delay)))
                }
                Verdict::DeadLetter { attempts, cause } => {
                    let letters = self.dead.entry(membership.dead_letters.destination.clone()).or_default();
                    letters.add(membership, delivery, *attempts, cause);
                    (None, None)
                }
            };
            if let (Some(pending), Some(tally)) = (progress.end_hold(delivery.receipt), tally) {
                progress.give_back(delivery.receipt, Pending { tally, ..pending }, due);
            }
        }
        self.share_out();
    }

    /// When a retry comes due or a member is taken for dead.
    pub(super) fn next_due(&self) -> Option<Instant> {
        let retries = self.partitions.iter().filter_map(Progress::next_due);
        retries.chain(self.members.values().filter_map(|member| member.expires)).min()
    }

    pub(super) fn is_empty(&self, logs: &[Log]) -> bool {
        self.partitions.iter().zip(logs).all(|(progress, log)| progress.is_empty(log))
    }

    pub(super) fn stop(&mut self, pattern: &WildMatch) -> u64 {
        let matching =
            self.members.values_mut().filter(|member| pattern.matches(&member.membership.consumer));
        matching.fold(0, |count, member| {
            member.notices.push(Notice::Stop);
            count + 1
        })
    }

    pub(super) fn dead_letters(&mut self, queue: &DeadLetterQueue) -> &mut DeadLetters {
        let letters = self.dead.entry(queue.destination.clone()).or_default();
        letters.expire();
        letters
    }

    pub(super) fn replay(&mut self, queue: &DeadLetterQueue, ids: &[u64]) -> Result<u64> {
        let letters = self.dead_letters(queue);
        if let Some(id) = ids.iter().find(|&&id| letters.get(id).is_some_and(|dead| dead.payload_omitted)) {
            return Err(Error::invalid(format!(
                "dead letter {id} was kept without its payload, so it cannot be replayed; send it again, and delete it"
            )));
        }
        let replayed: Vec<_> = ids.iter().filter_map(|&id| letters.remove(id)).collect();
        let count = replayed.len() as u64;
        for letter in replayed {
            let pending = Pending { tally: Tally::FIRST, replayed: Some(Stored::new(letter.dead.message)) };
            self.partitions[letter.dead.partition as usize].give_back(letter.offset, pending, None);
        }
        Ok(count)
    }
}

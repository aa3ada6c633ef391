//! Manifests, reports, heartbeats and leases.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use redbrook_client::Command;
use redbrook_core::store::{Coordination, Lease};
use redbrook_core::{JobId, Result};

use super::RedisStore;
use super::scripts::*;
use crate::script::millis;

#[async_trait]
impl Coordination for RedisStore {
    async fn manifest(&self, job: &str) -> Result<Option<Bytes>> {
        let key = self.server.keys().manifest(job);
        self.server.call(Command::new("GET").key(&key)).await.map_err(|error| error.at(key))
    }

    async fn swap_manifest(&self, job: &str, expected: Option<Bytes>, new: Option<Bytes>) -> Result<bool> {
        let mut swap = SWAP_MANIFEST.command().key(self.server.keys().manifest(job));
        for manifest in [&expected, &new] {
            swap.push_arg((manifest.is_some(), manifest.as_deref().unwrap_or_default()));
        }
        // The set of names is in another slot. A name enters it before its manifest is made, and leaves it after.
        if expected.is_none() && new.is_some() {
            self.list_name(job, true).await?;
        }
        let is_swapped = self.server.write_outside_job(swap).await?;
        if is_swapped && new.is_none() {
            self.list_name(job, false).await?;
            if self.manifest(job).await?.is_some() {
                self.list_name(job, true).await?;
            }
        } else if is_swapped && expected.is_none() {
            // The end of an earlier removal may have come between.
            self.list_name(job, true).await?;
        }
        Ok(is_swapped)
    }

    async fn names(&self) -> Result<Vec<String>> {
        self.server.call(Command::new("SMEMBERS").key(self.server.keys().names())).await
    }

    async fn put_report(&self, topic: &str, name: &str, report: Bytes, ttl: Duration) -> Result<()> {
        self.server
            .call(PUT_REPORT.command().key(self.server.keys().reports(topic)).arg((
                name,
                &report[..],
                millis(ttl),
            )))
            .await
    }

    async fn reports(&self, topic: &str) -> Result<Vec<(String, Bytes)>> {
        self.server.call(REPORTS.command().key(self.server.keys().reports(topic))).await
    }

    async fn heartbeat(&self, job: &JobId, worker: &str, ttl: Duration) -> Result<Vec<String>> {
        if !ttl.is_zero() {
            self.server.store_chosen_replicas(job).await?;
        }
        self.server
            .call(HEARTBEAT.command().key(self.server.keys().workers(job)).arg((worker, millis(ttl))))
            .await
    }

    async fn book(&self, job: &JobId, step: &str, span: Duration) -> Result<Duration> {
        let book = BOOK.command().key(self.server.keys().bookings(job, step)).arg(span.as_secs_f64() * 1e6);
        self.server.call(book).await.map(Duration::from_micros)
    }

    async fn acquire(&self, lease: &Lease, ttl: Duration) -> Result<bool> {
        self.server.write(&lease.job, self.as_owner(&ACQUIRE, lease).arg(millis(ttl))).await
    }

    async fn renew(&self, lease: &Lease, ttl: Duration) -> Result<()> {
        self.server.call(self.as_owner(&RENEW, lease).arg(millis(ttl))).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        self.server.call(self.as_owner(&RELEASE, lease)).await
    }
}

impl RedisStore {
    async fn list_name(&self, job: &str, is_listed: bool) -> Result<()> {
        self.server
            .write_outside_job(LIST_NAME.command().key(self.server.keys().names()).arg((job, is_listed)))
            .await
    }
}

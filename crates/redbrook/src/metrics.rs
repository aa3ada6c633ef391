//! Metrics of jobs, consumers, topics and the client, in Prometheus's text format.
//!
//! Make a [`Metrics`] for each scrape, and add what there is then. Nothing is counted for it on a record's way.
//!
//! ```no_run
//! # fn scrape(job: redbrook::JobHandle, client: redbrook::client::Client) -> String {
//! let (metrics, status) = (redbrook::metrics::Metrics::new(), job.status());
//! metrics.job("revenue", &status, status.run);
//! metrics.client(&client);
//! metrics.to_string()
//! # }
//! ```

use std::fmt;

use metrics::{Label, counter, describe_counter, describe_gauge, gauge, with_local_recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use redbrook_client::{Client, Health, NodeState};
use redbrook_flow::{Counts, JobStatus};
use redbrook_queue::Stats;
use redbrook_redis::queue::TopicStats;

/// The media type of what [`Metrics`] prints.
pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The samples of one scrape. It prints as the reply.
pub struct Metrics(PrometheusRecorder);

/// The names and values of a sample's labels.
pub type Labels<'a> = &'a [(&'static str, &'a str)];

impl Metrics {
    /// With no samples yet. It leaves the process's own recorder alone.
    pub fn new() -> Self {
        Self(PrometheusBuilder::new().build_recorder())
    }

    /// Adds a sample of a gauge.
    pub fn gauge(&self, name: &'static str, help: &'static str, labels: Labels<'_>, value: impl Into<f64>) {
        with_local_recorder(&self.0, || {
            describe_gauge!(name, help);
            gauge!(name, owned(labels)).set(value.into());
        });
    }

    /// Adds a sample of a counter.
    pub fn counter(&self, name: &'static str, help: &'static str, labels: Labels<'_>, value: u64) {
        with_local_recorder(&self.0, || {
            describe_counter!(name, help);
            counter!(name, owned(labels)).absolute(value);
        });
    }

    /// Adds a job. `counts` is the status's `run` where each worker is scraped, and its `total` where one place speaks for all.
    pub fn job(&self, name: &str, status: &JobStatus, counts: Counts) {
        // Prometheus keeps the label `job` for itself.
        let job = &[("name", name)];
        self.counter("redbrook_job_read_total", "Records taken from sources.", job, counts.read);
        self.counter("redbrook_job_written_total", "Records given to sinks.", job, counts.written);
        self.counter("redbrook_job_late_total", "Records that came too late.", job, counts.late);
        self.counter("redbrook_job_rejected_total", "Records that could not be used.", job, counts.rejected);
        self.gauge(
            "redbrook_job_dead_letters",
            "Dead letters in the store.",
            job,
            status.dead_letters as f64,
        );
        self.gauge("redbrook_job_workers", "Workers that share the job.", job, status.workers as f64);
        self.gauge(
            "redbrook_job_waiting",
            "Whether a server that it needs is unavailable.",
            job,
            status.waiting.is_some(),
        );
        if let Some(watermark) = status.watermark {
            let seconds = watermark.as_micros() as f64 / 1e6;
            self.gauge(
                "redbrook_job_watermark_timestamp_seconds",
                "How far event time has come.",
                job,
                seconds,
            );
        }
        for task in &status.tasks {
            let id = task.id.to_string();
            let labels = &[("name", name), ("step", &task.step), ("task", &id)];
            self.counter("redbrook_task_commits_total", "Commits of the task.", labels, task.commits);
            self.gauge(
                "redbrook_task_state_fields",
                "Fields in its stored state.",
                labels,
                task.state_fields as f64,
            );
            let Some(activity) = &task.activity else { continue };
            self.gauge(
                "redbrook_task_busy_ratio",
                "The share of the time that its steps work.",
                labels,
                activity.busy,
            );
            let blocked = activity.blocked.as_ref().map_or(0.0, |blocked| blocked.seconds);
            self.gauge(
                "redbrook_task_blocked_seconds",
                "How long its present delivery has waited.",
                labels,
                blocked,
            );
            if let Some(seconds) = activity.commit_seconds {
                self.gauge(
                    "redbrook_task_commit_duration_seconds",
                    "How long its last commit took.",
                    labels,
                    seconds,
                );
            }
            let Some(split) = &task.split else { continue };
            let (labels, lag) = (&[("name", name), ("step", &task.step), ("split", split)], activity.lag);
            self.gauge(
                "redbrook_source_caught_up",
                "Whether the split is read to its end.",
                labels,
                task.caught_up,
            );
            for (metric, help, value) in [
                (
                    "redbrook_source_lag_records",
                    "Records not yet read.",
                    lag.records.map(|count| count as f64),
                ),
                ("redbrook_source_lag_bytes", "Bytes not yet read.", lag.bytes.map(|count| count as f64)),
                (
                    "redbrook_source_lag_seconds",
                    "The age of the last change read from a database.",
                    lag.seconds,
                ),
            ] {
                value.into_iter().for_each(|value| self.gauge(metric, help, labels, value));
            }
        }
    }

    /// Adds this process's consumers of one topic and group, together.
    pub fn consumers(&self, topic: &str, group: &str, consumers: &[Stats]) {
        let labels = &[("topic", topic), ("group", group)];
        let sum = |field: fn(&Stats) -> u64| consumers.iter().map(field).sum::<u64>();
        self.counter("redbrook_consumer_received_total", "Messages fetched.", labels, sum(|it| it.received));
        self.counter("redbrook_consumer_acked_total", "Messages acknowledged.", labels, sum(|it| it.acked));
        self.counter(
            "redbrook_consumer_retried_total",
            "Attempts that are to be repeated.",
            labels,
            sum(|it| it.retried),
        );
        self.counter(
            "redbrook_consumer_dead_lettered_total",
            "Messages given up.",
            labels,
            sum(|it| it.dead_lettered),
        );
        self.counter(
            "redbrook_consumer_lost_total",
            "Messages trimmed before they were handled.",
            labels,
            sum(|it| it.lost),
        );
        self.gauge(
            "redbrook_consumer_running_messages",
            "Messages being handled.",
            labels,
            sum(|it| it.running) as f64,
        );
    }

    /// Adds a topic on Redis, and its groups.
    pub fn topic(&self, stats: &TopicStats) {
        self.gauge(
            "redbrook_topic_messages",
            "Messages in the topic.",
            &[("topic", &stats.topic)],
            stats.length as f64,
        );
        for group in &stats.groups {
            let labels = &[("topic", &*stats.topic), ("group", &*group.group)];
            let running = group.consumers.iter().filter(|consumer| consumer.running).count();
            self.gauge(
                "redbrook_group_lag_messages",
                "Messages that the group has not read.",
                labels,
                group.lag as f64,
            );
            self.gauge(
                "redbrook_group_pending_messages",
                "Messages read and not acknowledged.",
                labels,
                group.pending as f64,
            );
            self.gauge(
                "redbrook_group_dead_letters",
                "Messages that the group gave up.",
                labels,
                group.dead_letters as f64,
            );
            self.gauge("redbrook_group_consumers", "Consumers that are running.", labels, running as f64);
        }
    }

    /// Adds a client's health, and that of each node.
    pub fn client(&self, client: &Client) {
        let status = client.status();
        self.gauge(
            "redbrook_redis_up",
            "Whether every key can be reached.",
            &[],
            status.health == Health::Ok,
        );
        for node in &status.nodes {
            let (address, role) =
                (node.node.address.to_string(), format!("{:?}", node.node.role).to_lowercase());
            let labels = &[("node", &*address), ("role", &*role)];
            self.gauge(
                "redbrook_redis_node_up",
                "Whether it is connected.",
                labels,
                node.state == NodeState::Connected,
            );
            self.gauge(
                "redbrook_redis_node_queue_full",
                "Whether commands for it are refused.",
                labels,
                node.queue_full,
            );
        }
    }
}

fn owned(labels: Labels<'_>) -> Vec<Label> {
    labels.iter().map(|(name, value)| Label::new(*name, (*value).to_owned())).collect()
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.handle().render())
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

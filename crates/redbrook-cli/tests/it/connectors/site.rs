use std::collections::BTreeMap;

use redbrook_testkit::{DatabaseServer, Engine, Sql};
use serde_json::Value;

use super::{start, written};
use crate::support::{Desk, Ended, Running};

/// A database of its own, and a folder in which to run jobs on it.
pub(super) struct Site {
    pub(super) desk: Desk,
    pub(super) sql: Sql,
    pub(super) url: String,
    pub(super) engine: Engine,
    /// Of the database, and of the job, since slots are shared by a server's databases.
    pub(super) name: String,
    seen: usize,
}

impl Site {
    pub(super) fn new(engine: Engine) -> Self {
        Self::on(DatabaseServer::shared(engine))
    }

    pub(super) fn on(server: &DatabaseServer) -> Self {
        let url = server.create_database();
        let name = url.rsplit('/').next().unwrap().to_owned();
        let mut site = Self {
            desk: Desk::new(),
            sql: Sql::connect(&url).unwrap(),
            url,
            engine: server.engine(),
            name,
            seen: 0,
        };
        site.reconnect();
        site
    }

    /// Names are written in double quotes on every engine.
    pub(super) fn reconnect(&mut self) {
        self.sql = Sql::connect(&self.url).unwrap();
        if !self.is_postgres() {
            self.sql.run(
                "SET NAMES utf8mb4, sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES', time_zone = '+05:30'",
            );
        }
    }

    pub(super) fn is_postgres(&self) -> bool {
        self.engine == Engine::Postgres
    }

    /// `URL` stands for the database's, and `CDC` for its kind of change source.
    pub(super) fn job(&self, text: &str) {
        let kind = if self.is_postgres() { "postgres_cdc" } else { "mysql_cdc" };
        self.desk.write(
            "job.yaml",
            &format!(
                "name: {}\n{}\n",
                self.name,
                text.replace("URL", &format!("'{}'", self.url)).replace("CDC", kind)
            ),
        );
    }

    /// A job that writes the changes to `out.jsonl`.
    pub(super) fn capture(&self, options: &str) {
        self.job(&format!("source:\n  CDC: {{url: URL, {options}}}\nsinks:\n  - file: {{path: out.jsonl}}"));
    }

    pub(super) fn run(&self, flags: &str) -> Ended {
        start(&self.desk, &format!("--catch-up {flags}")).finish()
    }

    /// Catches up, and gives the changes that are new.
    #[track_caller]
    pub(super) fn news(&mut self) -> Vec<Value> {
        self.run("").exited(0);
        self.unseen()
    }

    pub(super) fn unseen(&mut self) -> Vec<Value> {
        let all = written(&self.desk, "out.jsonl");
        all[std::mem::replace(&mut self.seen, all.len())..].to_vec()
    }

    /// Waits until a job that runs has written `count` more changes.
    #[track_caller]
    pub(super) fn next(&mut self, job: &mut Running, count: usize) -> Vec<Value> {
        job.wait_for("the changes", |_| written(&self.desk, "out.jsonl").len() >= self.seen + count);
        self.unseen()
    }

    /// A table with the numbers from 1 to `count`, as `n`.
    pub(super) fn numbers(&self, count: usize) -> String {
        let digits = "(SELECT 0 AS d UNION ALL SELECT 1 UNION ALL SELECT 2 UNION ALL SELECT 3 UNION ALL SELECT 4 UNION ALL \
                      SELECT 5 UNION ALL SELECT 6 UNION ALL SELECT 7 UNION ALL SELECT 8 UNION ALL SELECT 9)";
        let places = 0..(count - 1).ilog10() + 1;
        let sum: Vec<_> =
            places.clone().map(|place| format!("{} * p{place}.d", 10usize.pow(place))).collect();
        let from: Vec<_> = places.map(|place| format!("{digits} p{place}")).collect();
        format!(
            "(SELECT n FROM (SELECT 1 + {} AS n FROM {}) every_one WHERE n <= {count}) numbers",
            sum.join(" + "),
            from.join(", ")
        )
    }
}

/// Each change as its op, its table and its row.
pub(super) fn brief(changes: &[Value]) -> Vec<String> {
    let one = |change: &Value| {
        let row = [&change["after"], &change["before"]].into_iter().find_map(Value::as_object);
        let cells: BTreeMap<_, _> = row.into_iter().flatten().collect();
        let cells = cells.iter().map(|(name, value)| format!(" {name}={}", text(value)));
        format!("{} {}{}", text(&change["op"]), text(&change["source"]["table"]), cells.collect::<String>())
    };
    changes.iter().map(one).collect()
}

pub(super) fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

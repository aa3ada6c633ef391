//! A key that a job reads or writes, and the server that has it.

use redbrook_redis::Redis;
use redbrook_sql::problem::Problem;

use crate::Context;
use crate::yaml::Spanned;

pub(crate) struct RedisKey {
    /// Such as `stream`.
    kind: &'static str,
    key: Spanned<String>,
    /// `None` for the store's server.
    server: Option<Redis>,
}

impl RedisKey {
    pub(crate) fn new(
        kind: &'static str,
        key: Spanned<String>,
        url: Option<Spanned<String>>,
    ) -> Result<Self, Problem> {
        if key.is_empty() {
            return Err(key.problem(format!("the {kind}'s key is empty")));
        }
        let server = url.map(|url| url.check(|url| Redis::new(url).map_err(Problem::from))).transpose()?;
        Ok(Self { kind, key, server })
    }

    pub(crate) fn name(&self) -> &str {
        &self.key
    }

    pub(crate) fn server(&self, context: &Context) -> Result<Redis, Problem> {
        let (kind, own) = (self.kind, self.server.clone().map(|server| context.configure(server)));
        own.or_else(|| context.redis.clone()).ok_or_else(|| {
            let cause =
                format!("the {kind} `{}` has no `url`, and the job's store is not on Redis", *self.key);
            self.key
                .problem(cause)
                .help(format!("give the {kind} a `url`, or run the job with `--store redis://…`"))
        })
    }
}

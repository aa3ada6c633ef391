use std::fmt;
use std::sync::Arc;

use super::{Command, Form};

/// A Lua script. It is sent by its digest, and by its source to a server that does not know it.
///
/// ```
/// use redbrook_client::Script;
///
/// let script = Script::new("return redis.call('INCRBY', KEYS[1], ARGV[1])");
/// let command = script.command().key("visits").arg(5);
/// ```
#[derive(Clone)]
pub struct Script(Arc<Text>);

struct Text {
    source: String,
    sha1: String,
}

impl Script {
    /// Computes the script's digest. Do it once and keep the result, which is cheap to clone.
    pub fn new(source: impl Into<String>) -> Self {
        let source = source.into();
        Self(Arc::new(Text { sha1: sha1_smol::Sha1::from(&source).digest().to_string(), source }))
    }

    /// Begins a call of the script. Add `KEYS` with [`Command::key`] and `ARGV` with [`Command::arg`].
    pub fn command(&self) -> Command {
        Command::of(Form::Script { script: self.clone(), keys: redis::Cmd::new() })
    }

    /// The Lua source.
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// The digest by which servers know the script.
    pub fn sha1(&self) -> &str {
        &self.0.sha1
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Script").field(&self.sha1()).finish()
    }
}

mod nature;
mod script;

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
pub(crate) use nature::Nature;
use redis::{Arg, ToRedisArgs};
pub use script::Script;

use crate::resp::Wire;
use crate::{Address, Error, Result, key_slot};

/// A shorter payload is cheaper to copy than to send as a piece of its own.
const MIN_PAYLOAD_BYTES: usize = 16 << 10;

/// A command, with where it goes and how it may be retried.
///
/// ```
/// use redbrook_client::Command;
///
/// let command = Command::new("SET").key("greeting").arg("hello").arg(("EX", 60)).safe_to_repeat();
/// ```
///
/// `Debug` shows no arguments, since they can be secrets.
#[derive(Clone)]
#[must_use = "a command does nothing until a client sends it"]
pub struct Command {
    form: Form,
    args: redis::Cmd,
    /// By the index of the empty argument that holds its place.
    payloads: Vec<(usize, Vec<Bytes>)>,
    pub(crate) slots: Slots,
    pub(crate) node: Option<Address>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) repeatable: bool,
}

#[derive(Clone)]
enum Form {
    Plain,
    Script { script: Script, keys: redis::Cmd },
    Transaction(Vec<Command>),
}

/// The slots of some keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slots {
    None,
    One(u16),
    Several,
}

impl Slots {
    pub(crate) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, slots) | (slots, Self::None) => slots,
            _ if self == other => self,
            _ => Self::Several,
        }
    }
}

impl Command {
    /// Begins a command. A subcommand is an argument: `Command::new("CONFIG").arg("GET")`.
    pub fn new(name: &str) -> Self {
        Self::of(Form::Plain).arg(name)
    }

    /// Wraps commands in `MULTI` and `EXEC`. The reply is the array of their replies.
    ///
    /// The transaction is retried and redirected as a whole, so set its timeout, its node and whether it is safe
    /// to repeat on the result.
    pub fn transaction(commands: impl IntoIterator<Item = Command>) -> Self {
        let commands: Vec<_> = commands.into_iter().collect();
        let slots = commands.iter().fold(Slots::None, |slots, command| slots.and(command.slots));
        Self { slots, ..Self::of(Form::Transaction(commands)) }
    }

    fn of(form: Form) -> Self {
        let args = redis::Cmd::with_capacity(4, 64);
        Self {
            form,
            args,
            payloads: Vec::new(),
            slots: Slots::None,
            node: None,
            timeout: None,
            repeatable: false,
        }
    }

    /// Adds a key, which routes the command in a cluster. For a script, it goes to `KEYS`.
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        let key = key.as_ref();
        self.slots = self.slots.and(Slots::One(key_slot(key)));
        match &mut self.form {
            Form::Script { keys, .. } => keys.arg(key),
            _ => self.args.arg(key),
        };
        self
    }

    /// Adds several keys.
    pub fn keys(self, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        keys.into_iter().fold(self, Self::key)
    }

    /// Adds an argument, or one for each element of a list or tuple. For a script, it goes to `ARGV`.
    pub fn arg(mut self, arg: impl ToRedisArgs) -> Self {
        self.push_arg(arg);
        self
    }

    /// [`arg`](Self::arg) for use in a loop.
    pub fn push_arg(&mut self, arg: impl ToRedisArgs) {
        self.args.arg(arg);
    }

    /// Adds one argument that is made of `parts`, end to end. A large one is not copied: on a connection of the call's
    /// own it goes to the socket straight from these buffers.
    pub fn push_payload(&mut self, parts: impl IntoIterator<Item = Bytes>) {
        let parts = Vec::from_iter(parts);
        if parts.iter().map(Bytes::len).sum::<usize>() < MIN_PAYLOAD_BYTES {
            return self.push_arg(&parts.concat()[..]);
        }
        self.payloads.push((arguments(&self.args).len(), parts));
        self.push_arg("");
    }

    /// Declares that running the command twice does no harm, so that the client may send it again when its
    /// connection breaks before the reply.
    pub fn safe_to_repeat(mut self) -> Self {
        self.repeatable = true;
        self
    }

    /// Limits the whole call, in place of [`Timeouts::call`](crate::Timeouts::call). The server may stay silent
    /// for this long, even if that is longer than [`Timeouts::response`](crate::Timeouts::response).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Sends the command to this node, which is one of [`Client::nodes`](crate::Client::nodes), and follows no
    /// redirect.
    pub fn on_node(mut self, address: Address) -> Self {
        self.node = Some(address);
        self
    }

    pub(crate) fn script(&self) -> Option<&Script> {
        match &self.form {
            Form::Script { script, .. } => Some(script),
            _ => None,
        }
    }

    /// How the command uses its connection, or why it cannot be sent at all.
    pub(crate) fn nature(&self) -> Result<Nature> {
        match &self.form {
            Form::Plain => Nature::of(arguments(&self.args)),
            Form::Script { .. } => Ok(Nature::Ordinary),
            Form::Transaction(commands) => {
                let stands_alone = |command: &Self| {
                    command.is_transaction() || command.node.is_some() || command.timeout.is_some()
                };
                if arguments(&self.args).next().is_some() || commands.iter().any(stands_alone) {
                    return Err(Error::invalid_command(
                        "a transaction takes no arguments, and its commands cannot be transactions or have a node \
                         or timeout of their own",
                    ));
                }
                // Nothing blocks inside a transaction.
                commands.iter().try_for_each(|command| command.nature().map(drop)).map(|()| Nature::Ordinary)
            }
        }
    }

    pub(crate) fn is_transaction(&self) -> bool {
        matches!(self.form, Form::Transaction(_))
    }

    pub(crate) fn is_wait(&self) -> bool {
        matches!(self.nature(), Ok(Nature::Wait(_)))
    }

    pub(crate) fn check_initial(&self) -> Result<()> {
        match self.nature() {
            Ok(Nature::Ordinary) => Ok(()),
            Ok(_) => Err(Error::config("on_connect cannot hold a blocking command")),
            Err(error) => Err(Error::config(format!("on_connect: {error}"))),
        }
    }

    /// Appends the command to `wire`, a script by its source or by its digest.
    pub(crate) fn encode(&self, wire: &mut Wire, with_source: bool) {
        let args = arguments(&self.args);
        match &self.form {
            Form::Plain => wire.begin(args.len()),
            Form::Script { script, keys } => {
                let keys = arguments(keys);
                let mut digits = itoa::Buffer::new();
                let (name, body) =
                    if with_source { ("EVAL", script.source()) } else { ("EVALSHA", script.sha1()) };
                let head = [name, body, digits.format(keys.len())].map(str::as_bytes);
                wire.begin(head.len() + keys.len() + args.len());
                head.into_iter().chain(keys).for_each(|arg| wire.argument(arg));
            }
            Form::Transaction(commands) => {
                Self::new("MULTI").encode(wire, true);
                commands.iter().for_each(|command| command.encode(wire, true));
                Self::new("EXEC").encode(wire, true);
            }
        }
        let mut payloads = self.payloads.iter().peekable();
        for (index, arg) in args.enumerate() {
            match payloads.next_if(|(place, _)| *place == index) {
                Some((_, parts)) => wire.payload(parts),
                None => wire.argument(arg),
            }
        }
    }

    /// How many replies the encoded command gets.
    pub(crate) fn reply_count(&self) -> usize {
        match &self.form {
            Form::Transaction(commands) => commands.len() + 2,
            _ => 1,
        }
    }
}

fn arguments(args: &redis::Cmd) -> impl ExactSizeIterator<Item = &[u8]> {
    // The other kind is a scan cursor, which `Command` never adds.
    args.args_iter().map(|arg| if let Arg::Simple(bytes) = arg { bytes } else { b"0" })
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tuple = f.debug_tuple("Command");
        match &self.form {
            Form::Plain => {
                tuple.field(&String::from_utf8_lossy(arguments(&self.args).next().unwrap_or_default()))
            }
            Form::Script { script, .. } => tuple.field(script),
            Form::Transaction(commands) => tuple.field(commands),
        };
        tuple.finish_non_exhaustive()
    }
}

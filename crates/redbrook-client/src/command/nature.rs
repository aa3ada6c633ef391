use std::time::Duration;

use crate::{Error, Result};

/// How a command uses its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Nature {
    Ordinary,
    /// It may hold the connection for this long.
    Blocking(Duration),
    /// It blocks too, and speaks only for earlier writes on the same connection.
    Wait(Duration),
}

const SECONDS: f64 = 1.0;
const MILLISECONDS: f64 = 0.001;

impl Nature {
    /// Refuses commands that change a connection's state, which a reconnect would silently undo, or that break
    /// the pairing of commands and replies.
    pub(super) fn of<'a>(mut args: impl Iterator<Item = &'a [u8]>) -> Result<Self> {
        let name = args.next().unwrap_or_default();
        let mut upper = [0; 12];
        let Some(upper) = upper.get_mut(..name.len()) else { return Ok(Self::Ordinary) };
        upper.copy_from_slice(name);
        upper.make_ascii_uppercase();
        let mut next_is = |word: &[u8]| args.next().is_some_and(|arg| arg.eq_ignore_ascii_case(word));
        let advice = match &*upper {
            b"BLPOP" | b"BRPOP" | b"BLMOVE" | b"BRPOPLPUSH" | b"BZPOPMIN" | b"BZPOPMAX" => {
                return Ok(Self::Blocking(block_time(args.last(), SECONDS)));
            }
            b"BLMPOP" | b"BZMPOP" => return Ok(Self::Blocking(block_time(args.next(), SECONDS))),
            b"WAIT" | b"WAITAOF" => return Ok(Self::Wait(block_time(args.last(), MILLISECONDS))),
            b"XREAD" | b"XREADGROUP" => return Ok(Self::of_stream_read(args)),
            b"SUBSCRIBE" | b"PSUBSCRIBE" | b"SSUBSCRIBE" | b"UNSUBSCRIBE" | b"PUNSUBSCRIBE"
            | b"SUNSUBSCRIBE" => "use Client::subscribe",
            b"MULTI" | b"EXEC" | b"DISCARD" | b"WATCH" | b"UNWATCH" => "use Command::transaction or a script",
            b"AUTH" | b"HELLO" | b"SELECT" | b"RESET" => "set credentials, protocol and database in Config",
            b"QUIT" => "use Client::close",
            b"ASKING" => "the client follows redirects by itself",
            b"MONITOR" | b"SYNC" | b"PSYNC" | b"REPLCONF" => "use the server's command-line client",
            b"CLIENT" if next_is(b"REPLY") => "REPLY would leave commands without answers",
            b"SCRIPT" if next_is(b"DEBUG") => "for DEBUG, use the server's command-line client",
            _ => return Ok(Self::Ordinary),
        };
        let name = String::from_utf8_lossy(upper);
        Err(Error::invalid_command(format!("{name} would change the state of the connection; {advice}")))
    }

    fn of_stream_read<'a>(mut args: impl Iterator<Item = &'a [u8]>) -> Self {
        while let Some(option) = args.next().filter(|option| !option.eq_ignore_ascii_case(b"STREAMS")) {
            if option.eq_ignore_ascii_case(b"BLOCK") {
                return Self::Blocking(block_time(args.next(), MILLISECONDS));
            }
            if option.eq_ignore_ascii_case(b"GROUP") {
                // The group and the consumer could be named like options.
                args.nth(1);
            }
        }
        Self::Ordinary
    }
}

/// Zero means for ever. What is not a number, the server refuses at once.
fn block_time(arg: Option<&[u8]>, unit: f64) -> Duration {
    match arg.and_then(|arg| str::from_utf8(arg).ok()?.parse::<f64>().ok()) {
        Some(0.0) => Duration::MAX,
        Some(amount) if amount > 0.0 => Duration::try_from_secs_f64(amount * unit).unwrap_or(Duration::MAX),
        _ => Duration::ZERO,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_times_are_read_from_the_arguments() {
        for (command, expected) in [
            ("get BLOCK", Nature::Ordinary),
            ("blpop a b 1.5", Nature::Blocking(Duration::from_millis(1500))),
            ("BLMPOP 2 1 a LEFT", Nature::Blocking(Duration::from_secs(2))),
            ("BRPOP a 0", Nature::Blocking(Duration::MAX)),
            ("BRPOP a soon", Nature::Blocking(Duration::ZERO)),
            ("WAITAOF 1 0 250", Nature::Wait(Duration::from_millis(250))),
            ("XREAD COUNT 5 block 500 STREAMS a 0", Nature::Blocking(Duration::from_millis(500))),
            ("XREAD STREAMS block 0", Nature::Ordinary),
            ("XREADGROUP GROUP block streams BLOCK 0 STREAMS a >", Nature::Blocking(Duration::MAX)),
        ] {
            assert_eq!(Nature::of(command.split(' ').map(str::as_bytes)), Ok(expected), "{command}");
        }
    }
}

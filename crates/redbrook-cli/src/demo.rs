//! `redbrook demo`.

use std::sync::Arc;

use clap::Args;
use redbrook::MemoryStore;
use redbrook::job::control::{ControlPlane, Definition, Worker};

use crate::console::{Access, Console};
use crate::exit::{Failure, Status};
use crate::services::signals;
use crate::{memory, probes, terminal};

#[derive(Args)]
pub(crate) struct Arguments {
    /// Where the console listens [default: a free port on this machine]
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0", hide_default_value = true)]
    listen: String,
    #[command(flatten)]
    memory: memory::Flag,
}

pub(crate) async fn execute(arguments: Arguments) -> Result<Status, Failure> {
    let (mut signals, store) = (signals()?, MemoryStore::new());
    let (listener, address) = probes::listen(&arguments.listen).await?;
    let (name, definition) = Definition::of_file(include_str!("demo.yaml"), "demo.yaml")?;
    ControlPlane::new(store.clone()).actor("demo").submit(&name, definition).await?;

    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|error| Failure::failed(format!("cannot make a token: {error}")))?;
    let token = format!("{:032x}", u128::from_le_bytes(random));
    let access = Access::new(address, Some(token.clone()), false, Vec::new())?;
    let _console = probes::serve(listener, Console::new(Arc::new(store.clone()), None, access).routes());
    terminal::say(format_args!(
        "The console is at http://{address}/#token={token}\nResults follow. Ctrl-C ends the demo."
    ));
    Worker::new(store).memory(arguments.memory.budget()).run_until(signals.next()).await?;
    Ok(Status::Done)
}

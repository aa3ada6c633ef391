use std::sync::{Arc, Mutex, mpsc};
use std::{fmt, thread};

use redis::{Connection, ConnectionLike, RedisResult, Value};

use crate::PATIENCE;

/// The testkit's own way into a server.
#[derive(Clone)]
pub(crate) struct Admin {
    pub(crate) port: u16,
    password: Option<String>,
    /// Polling on new connections would use up the system's outgoing ports, which servers need too.
    idle: Arc<Mutex<Option<Connection>>>,
}

impl Admin {
    pub(crate) fn new(port: u16, password: Option<String>) -> Self {
        Self { port, password, idle: Arc::default() }
    }

    pub(crate) fn connect(&self) -> RedisResult<Connection> {
        let mut connection = redis::Client::open(("127.0.0.1", self.port))?.get_connection()?;
        if let Some(password) = &self.password {
            redis::cmd("AUTH").arg(password).exec(&mut connection)?;
        }
        Ok(connection)
    }

    /// A thread keeps the time, since any child's signal can interrupt a read on a socket that has a timeout.
    pub(crate) fn query(&self, words: &[&str]) -> RedisResult<Value> {
        let (admin, command) = (self.clone(), redis::Cmd::new().arg(words).take());
        let (reply, replied) = mpsc::channel();
        thread::spawn(move || drop(reply.send(admin.run(&command))));
        replied
            .recv_timeout(PATIENCE)
            .unwrap_or_else(|_| panic!("port {} did not answer {words:?}", self.port))
    }

    fn run(&self, command: &redis::Cmd) -> RedisResult<Value> {
        let idle = self.idle.lock().expect("no holder panics").take();
        let alive = idle.and_then(|mut connection| connection.check_connection().then_some(connection));
        let mut connection = alive.map_or_else(|| self.connect(), Ok)?;
        let reply = command.query(&mut connection);
        *self.idle.lock().expect("no holder panics") = Some(connection);
        reply
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("port", &self.port).finish_non_exhaustive()
    }
}

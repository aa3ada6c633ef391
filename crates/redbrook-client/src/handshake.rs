use std::collections::HashMap;
use std::io;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use crate::connection::{CommandBatch, Connection, Socket, answer};
use crate::context::Context;
use crate::resp;
use crate::{Address, Command, Credentials, Deployment, Error, ErrorKind, Protocol, Result, Tcp, Value};

/// Whom a connection is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Peer {
    DataServer,
    Sentinel,
}

/// What a server says of itself in reply to `HELLO`.
pub(crate) struct Greeting {
    pub(crate) deployment: Deployment,
    pub(crate) is_primary: bool,
}

/// Opens a connection and logs in.
pub(crate) async fn open(context: &Context, address: &Address, peer: Peer) -> Result<(Connection, Greeting)> {
    let limit = context.config.timeouts.connect;
    let opening = async {
        let socket = dial(context, address).await?;
        let mut connection = Connection::new(address.clone(), socket, context.config.limits.max_reply_bytes);
        let greeting = greet(context, &mut connection, peer).await?;
        Ok((connection, greeting))
    };
    // Boxed, since a TLS handshake would swell every future that might connect.
    let opened = tokio::time::timeout(limit, Box::pin(opening)).await.unwrap_or_else(|_| {
        let advice = "check the address, and whether the port needs TLS";
        Err(Error::new(ErrorKind::Connect, format!("cannot connect: no answer in {limit:?}; {advice}")))
    });
    opened.map_err(|error| error.at(address))
}

async fn dial(context: &Context, address: &Address) -> Result<Box<dyn Socket>> {
    let socket = tcp_socket(address, &context.config.tcp).await.map_err(|error| {
        Error::new(ErrorKind::Connect, format!("cannot connect: {error}; check that a server listens there"))
    })?;
    #[cfg(feature = "tls")]
    if let Some(encryptor) = &context.encryptor {
        return Ok(Box::new(encryptor.encrypt(address, socket, &[]).await?));
    }
    Ok(Box::new(socket))
}

async fn tcp_socket(address: &Address, options: &Tcp) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((address.host(), address.port())).await?;
    socket.set_nodelay(options.no_delay)?;
    if let Some(idle) = options.keep_alive {
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(idle))?;
    }
    Ok(socket)
}

async fn greet(context: &Context, connection: &mut Connection, peer: Peer) -> Result<Greeting> {
    let config = &context.config;
    let credentials = match peer {
        Peer::DataServer => config.credentials.as_ref(),
        Peer::Sentinel => config.sentinel.as_ref().and_then(|sentinel| sentinel.credentials.as_ref()),
    };
    let mut hello = Command::new("HELLO").arg(if config.protocol == Protocol::Resp2 { 2 } else { 3 });
    if let Some(Credentials { username, password }) = credentials {
        hello.push_arg(("AUTH", username, password));
    }
    if let Some(name) = &config.client_name {
        hello.push_arg(("SETNAME", name));
    }
    let mut commands = vec![hello];
    if peer == Peer::DataServer {
        commands.extend((config.database != 0).then(|| Command::new("SELECT").arg(config.database)));
        commands.extend_from_slice(&config.on_connect);
    }

    // HELLO goes alone, since a server drops a client that sends long commands before it has logged in.
    let mut greeting = None;
    for command in &commands {
        let replies =
            connection.exchange(context, &CommandBatch::of([command], config.timeouts.connect)).await;
        let reply = answer(&mut replies.map_err(cut_short)?.into_iter(), usize::MAX, &connection.address);
        let reply = reply.map_err(|error| refused(command, &error, credentials, peer))?;
        greeting.get_or_insert(reply);
    }
    // The cause quotes the reply, which from a port that echoes holds the password.
    read_greeting(&greeting.unwrap_or_default()).map_err(|_| {
        Error::new(ErrorKind::Init, "the reply to HELLO is not a map; is this a Redis or Valkey port?")
    })
}

pub(crate) fn read_greeting(reply: &[u8]) -> Result<Greeting> {
    let fields: HashMap<String, Value> = resp::decode(reply)?;
    let says =
        |name, word: &str| matches!(fields.get(name), Some(Value::BulkString(it)) if it == word.as_bytes());
    let deployment = match () {
        () if says("mode", "cluster") => Deployment::Cluster,
        () if says("mode", "sentinel") => Deployment::Sentinel,
        () => Deployment::Standalone,
    };
    Ok(Greeting { deployment, is_primary: says("role", "master") })
}

fn cut_short(error: Error) -> Error {
    if error.kind() == ErrorKind::Protocol {
        return Error::new(ErrorKind::Init, error.message());
    }
    let advice = "check whether the port needs TLS or a client certificate";
    Error::new(ErrorKind::Connect, format!("cannot log in: {}; {advice}", error.message()))
}

fn refused(command: &Command, error: &Error, credentials: Option<&Credentials>, peer: Peer) -> Error {
    // A server that does not know a command quotes its arguments, which here hold the password.
    let mut text = error.message().split(", with args").next().unwrap_or_default().to_owned();
    if let Some(credentials) = credentials.filter(|credentials| !credentials.password.is_empty()) {
        text = text.replace(&*String::from_utf8_lossy(&credentials.password), "***");
    }
    let message = match (error.code(), peer) {
        (Some("NOAUTH"), Peer::DataServer) => {
            "the server needs a password; write redis://user:password@host".into()
        }
        (Some("NOAUTH"), Peer::Sentinel) => "the sentinel needs a password; set sentinel_password".into(),
        (Some("WRONGPASS"), _) => {
            "the user name or password is wrong, or the user is disabled (WRONGPASS)".into()
        }
        _ => format!("the server refused {command:?} on a new connection: {text}"),
    };
    // A server at `maxclients` has no code of its own for that.
    let may_pass = error.is_transient() || error.message().starts_with("ERR max number of clients");
    Error::new(if may_pass { ErrorKind::Connect } else { ErrorKind::Init }, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn socket_options_are_applied() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().into();
        for (options, on) in [(Tcp::default(), true), (Tcp { no_delay: false, keep_alive: None }, false)] {
            let socket = tcp_socket(&address, &options).await.unwrap();
            assert_eq!((socket.nodelay().unwrap(), SockRef::from(&socket).keepalive().unwrap()), (on, on));
        }
    }
}

//! A connection in PostgreSQL's replication mode, which the driver does not have.

use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{ErrorResponseBody, Header, Message};
use postgres_protocol::message::frontend;
use redbrook_core::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio_postgres::config::{self, Host, SslMode};
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};

use crate::postgres::error::{from_server, lost};
use crate::postgres::server::{SETTINGS, Server};

const READ_SIZE: usize = 256 << 10;
const COPY_BOTH_RESPONSE: u8 = b'W';

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

pub(super) struct Wire {
    pub(super) incoming: Incoming,
    pub(super) outgoing: WriteHalf<Box<dyn Socket>>,
}

pub(super) struct Incoming {
    pub(super) server: Arc<Server>,
    socket: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
}

impl Wire {
    pub(super) async fn connect(server: &Arc<Server>) -> Result<Self> {
        let connecting = async {
            let socket = open(server).await.map_err(|error| lost(server, error))?;
            let (socket, outgoing) = tokio::io::split(socket);
            let incoming = Incoming { server: server.clone(), socket, buffer: BytesMut::new() };
            let mut wire = Self { incoming, outgoing };
            wire.log_in().await?;
            wire.query(&format!("{SETTINGS}; SET idle_in_transaction_session_timeout = 0"))
                .await
                .map(|_| wire)
        };
        server.in_time(connecting).await?
    }

    /// The first row's values.
    pub(super) async fn query(&mut self, sql: &str) -> Result<Vec<String>> {
        self.send(|out| frontend::query(sql, out)).await?;
        let mut values = Vec::new();
        loop {
            match self.incoming.message().await? {
                Message::DataRow(row) if values.is_empty() => {
                    let text = |range: Option<_>| {
                        String::from_utf8_lossy(&row.buffer()[range.unwrap_or(0..0)]).into()
                    };
                    values = row.ranges().map(|range| Ok(text(range))).collect().map_err(Error::failed)?;
                }
                Message::ReadyForQuery(_) => return Ok(values),
                _ => {}
            }
        }
    }

    /// Runs `START_REPLICATION`, after which both sides send only copy data.
    pub(super) async fn start(&mut self, sql: &str) -> Result<()> {
        self.send(|out| frontend::query(sql, out)).await?;
        loop {
            match self.incoming.complete()? {
                Some((COPY_BOTH_RESPONSE, size)) => {
                    self.incoming.buffer.advance(size);
                    return Ok(());
                }
                Some(_) => drop(self.incoming.next()?),
                None => self.incoming.receive().await?,
            }
        }
    }

    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message).map_err(Error::failed)?;
        send(&mut self.outgoing, &message).await.map_err(|error| lost(&self.incoming.server, error))
    }

    async fn log_in(&mut self) -> Result<()> {
        let server = self.incoming.server.clone();
        let Server { config, user, database, .. } = &*server;
        let mut parameters = vec![
            ("user", &**user),
            ("database", database),
            ("replication", "database"),
            ("client_encoding", "UTF8"),
        ];
        parameters.extend(config.get_application_name().map(|name| ("application_name", name)));
        parameters.extend(config.get_options().map(|options| ("options", options)));
        self.send(|out| frontend::startup_message(parameters, out)).await?;

        let refuse =
            |cause: &str| Error::failed(format!("cannot log in to {server} for replication: {cause}"));
        if config.get_channel_binding() == config::ChannelBinding::Require {
            return Err(refuse("channel_binding=require is not supported; use sslmode=verify-full"));
        }
        let password = config.get_password().unwrap_or_default();
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        loop {
            match self.incoming.message().await? {
                Message::AuthenticationCleartextPassword => {
                    self.send(|out| frontend::password_message(password, out)).await?;
                }
                Message::AuthenticationMd5Password(body) => {
                    let hash = md5_hash(user.as_bytes(), password, body.salt());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                Message::AuthenticationSasl(_) => {
                    self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out))
                        .await?;
                }
                Message::AuthenticationSaslContinue(body) => {
                    scram.update(body.data()).map_err(|error| refuse(&error.to_string()))?;
                    self.send(|out| frontend::sasl_response(scram.message(), out)).await?;
                }
                Message::AuthenticationSaslFinal(body) => {
                    scram.finish(body.data()).map_err(|error| refuse(&error.to_string()))?;
                }
                Message::AuthenticationGss | Message::AuthenticationSspi => {
                    return Err(refuse(
                        "it asks for Kerberos; allow a password or a certificate in pg_hba.conf",
                    ));
                }
                Message::ReadyForQuery(_) => return Ok(()),
                _ => {}
            }
        }
    }
}

pub(super) async fn send(socket: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> io::Result<()> {
    socket.write_all(message).await?;
    socket.flush().await
}

async fn open(server: &Server) -> io::Result<Box<dyn Socket>> {
    let host = match &server.host {
        Host::Tcp(host) => host,
        #[cfg(unix)]
        Host::Unix(folder) => {
            return Ok(Box::new(
                tokio::net::UnixStream::connect(folder.join(format!(".s.PGSQL.{}", server.port))).await?,
            ));
        }
    };
    let mut socket = TcpStream::connect((&**host, server.port)).await?;
    socket.set_nodelay(true)?;
    let mode = server.config.get_ssl_mode();
    if mode == SslMode::Disable {
        return Ok(Box::new(socket));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    send(&mut socket, &request).await?;
    match socket.read_u8().await? {
        b'S' => {
            let tls = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut server.tls.clone(), host);
            Ok(Box::new(tls.map_err(io::Error::other)?.connect(socket).await?))
        }
        _ if mode == SslMode::Prefer => Ok(Box::new(socket)),
        _ => Err(io::Error::other("it does not offer TLS")),
    }
}

impl Incoming {
    /// The body of the next copy data, if it has arrived.
    pub(super) fn copy_data(&mut self) -> Result<Option<Bytes>> {
        loop {
            match self.next()? {
                Some(Message::CopyData(data)) => return Ok(Some(data.into_bytes())),
                Some(Message::CopyDone | Message::CommandComplete(_)) => {
                    return Err(lost(&self.server, "it has ended the replication"));
                }
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    /// It may be cancelled.
    pub(super) async fn receive(&mut self) -> Result<()> {
        if self.buffer.capacity() - self.buffer.len() < READ_SIZE / 8 {
            self.buffer.reserve(READ_SIZE);
        }
        match self.socket.read_buf(&mut self.buffer).await {
            Ok(0) => Err(lost(&self.server, "it has closed the connection")),
            read => read.map(drop).map_err(|error| lost(&self.server, error)),
        }
    }

    async fn message(&mut self) -> Result<Message> {
        loop {
            match self.next()? {
                Some(message) => return Ok(message),
                None => self.receive().await?,
            }
        }
    }

    /// The tag and the size of the next message, if all of it has arrived.
    fn complete(&self) -> Result<Option<(u8, usize)>> {
        let header = Header::parse(&self.buffer).map_err(Error::failed)?;
        Ok(header
            .map(|header| (header.tag(), header.len() as usize + 1))
            .filter(|(_, size)| *size <= self.buffer.len()))
    }

    fn next(&mut self) -> Result<Option<Message>> {
        match Message::parse(&mut self.buffer).map_err(|error| Error::failed(error).at(&self.server))? {
            Some(Message::ErrorResponse(body)) => Err(self.error(&body)),
            message => Ok(message),
        }
    }

    fn error(&self, body: &ErrorResponseBody) -> Error {
        let field = |kind| {
            let found = body.fields().find(|field| Ok(field.type_() == kind)).ok().flatten()?;
            Some(String::from_utf8_lossy(found.value_bytes()).trim_end_matches('.').to_owned())
        };
        let message: Vec<_> = [b'M', b'D', b'H'].into_iter().filter_map(field).collect();
        from_server(&self.server, &field(b'C').unwrap_or_default(), &message.join("; "))
    }
}

//! Real PostgreSQL, MySQL and MariaDB servers.

mod connection;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

pub use self::connection::Sql;
use crate::daemon::{Daemon, program};

/// Which database server a test runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// PostgreSQL.
    Postgres,
    /// MySQL 8.4, with GTIDs.
    MySql8,
    /// MySQL 9, without GTIDs.
    MySql9,
    /// MariaDB.
    MariaDb,
}

/// A server on loopback that logs its changes and offers TLS. It is killed when dropped, or when the test process dies.
///
/// Its administrator needs no password. Any other user does.
#[derive(Debug)]
pub struct DatabaseServer {
    engine: Engine,
    program: PathBuf,
    daemon: Daemon,
}

impl DatabaseServer {
    /// One server for all tests of this process.
    pub fn shared(engine: Engine) -> &'static Self {
        static SHARED: [OnceLock<DatabaseServer>; 4] = [const { OnceLock::new() }; 4];
        SHARED[engine as usize].get_or_init(|| Self::start(engine))
    }

    /// Starts a server that a test may kill or reconfigure, and waits until it answers.
    pub fn start(engine: Engine) -> Self {
        let program = match engine {
            Engine::Postgres => program("REDBROOK_POSTGRES", &["postgres/bin/postgres"]),
            Engine::MySql8 => program("REDBROOK_MYSQL8", &["mysql-8/bin/mysqld"]),
            Engine::MySql9 => program("REDBROOK_MYSQL9", &["mysql-9/bin/mysqld"]),
            Engine::MariaDb => program("REDBROOK_MARIADB", &["/usr/sbin/mariadbd"]),
        };
        let mut server = Self { engine, program, daemon: Daemon::new(engine == Engine::Postgres) };
        server.daemon.run(&mut server.initialiser());
        if engine == Engine::Postgres {
            server.daemon.write(
                "data/pg_hba.conf",
                "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n",
            );
            server.daemon.write("data/postgresql.conf", include_str!("postgresql.conf"));
        }
        server.restart();
        server
    }

    /// Which one it is.
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// The address that it listens on, which is the same after a restart.
    pub fn address(&self) -> SocketAddr {
        self.daemon.address()
    }

    /// The path of the certificate of the authority that has signed its own.
    pub fn ca(&self) -> String {
        self.daemon.path("ca.crt")
    }

    /// One of the programs that are installed with it.
    pub fn tool(&self, name: &str) -> Command {
        Command::new(self.program.with_file_name(name))
    }

    /// Makes a database with a random name, and gives the administrator's URL for it.
    pub fn create_database(&self) -> String {
        let name = format!("db_{:012x}", fastrand::u64(..1 << 48));
        Sql::connect(&self.url(None)).expect("cannot connect").run(&format!("CREATE DATABASE {name}"));
        self.url(Some(&name))
    }

    /// Ends the server with SIGKILL. Its folder and its port are kept for [`restart`](Self::restart).
    pub fn kill(&mut self) {
        self.daemon.kill();
    }

    /// Kills the server if it runs, starts it again, and waits until it has recovered.
    pub fn restart(&mut self) {
        let (port, url) = (self.address().port(), self.url(None));
        let mut command = self.daemon.command(&self.program);
        let [socket, ca, certificate, key] =
            ["socket", "ca.crt", "server.crt", "server.key"].map(|file| self.daemon.path(file));
        match self.engine {
            Engine::Postgres => command.args(["-D", "data", "-p", &port.to_string()]),
            _ => command
                .args(self.mysql_options())
                .args([
                    "--bind-address=127.0.0.1",
                    "--log-bin=binlog",
                    "--server-id=1",
                    "--binlog-format=ROW",
                ])
                .args([
                    "--binlog-row-metadata=FULL",
                    "--performance-schema=OFF",
                    "--sync-binlog=0",
                    "--skip-name-resolve",
                ])
                .args([
                    format!("--port={port}"),
                    format!("--socket={socket}"),
                    format!("--pid-file={socket}.pid"),
                ])
                .args([
                    format!("--ssl-ca={ca}"),
                    format!("--ssl-cert={certificate}"),
                    format!("--ssl-key={key}"),
                ]),
        };
        match self.engine {
            Engine::MySql8 => command.args(["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]),
            Engine::MySql9 => command.arg("--gtid-mode=OFF"),
            Engine::MariaDb | Engine::Postgres => &mut command,
        };
        // Builds differ in their default.
        command.args((self.engine != Engine::Postgres).then_some("--character-set-server=utf8mb4"));
        if matches!(self.engine, Engine::MySql8 | Engine::MySql9) {
            self.daemon.write(
                "init.sql",
                "CREATE USER IF NOT EXISTS root@'%';\nGRANT ALL ON *.* TO root@'%' WITH GRANT OPTION;\n",
            );
            command.args(["--mysqlx=OFF", &format!("--init-file={}", self.daemon.path("init.sql"))]);
        }
        self.daemon.start(&mut command, || Sql::connect(&url).is_ok());
    }

    fn url(&self, database: Option<&str>) -> String {
        match self.engine {
            Engine::Postgres => {
                format!("postgres://postgres@{}/{}", self.address(), database.unwrap_or("postgres"))
            }
            _ => format!("mysql://root@{}/{}", self.address(), database.unwrap_or("mysql")),
        }
    }

    /// A kill loses nothing that was written, so nothing needs a sync.
    fn mysql_options(&self) -> Vec<String> {
        let folders =
            [format!("--datadir={}", self.daemon.path("data")), format!("--tmpdir={}", self.daemon.path(""))];
        let options =
            ["--no-defaults", "--user=root", "--innodb-flush-log-at-trx-commit=2", "--innodb-doublewrite=0"];
        options.map(String::from).into_iter().chain(folders).collect()
    }

    fn initialiser(&self) -> Command {
        let prefix = self.program.ancestors().nth(2).unwrap_or(&self.program);
        let (program, options) = match self.engine {
            Engine::Postgres => {
                (prefix.join("bin/initdb"), "-D data -U postgres -E UTF8 --no-locale --no-sync")
            }
            Engine::MariaDb => (
                prefix.join("bin/mariadb-install-db"),
                "--auth-root-authentication-method=normal --skip-test-db",
            ),
            _ => (self.program.clone(), "--initialize-insecure"),
        };
        let mut command = self.daemon.command(program);
        command
            .args(self.mysql_options().iter().filter(|_| self.engine != Engine::Postgres))
            .args(options.split(' '));
        command
    }
}

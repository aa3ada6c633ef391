use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::PATIENCE;
use crate::flavour::cache_folder;
use crate::port::Port;
use crate::process::Process;

const NODE: &str = "redbrook@localhost";
/// Erlang stays on loopback, and does not spin.
const ERLANG_ARGS: &str = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} \
    +sbwt none +sbwtdcpu none +sbwtdio none";
/// The broker looks for overdue acks often.
const BROKER_ARGS: &str = "-noinput -rabbit channel_tick_interval 500";

/// A real RabbitMQ on loopback, with the user `guest`. It is killed when dropped, or when the test process dies.
#[derive(Debug)]
pub struct RabbitMqServer {
    process: Option<Process>,
    _port_mapper: Process,
    program: PathBuf,
    ports: Ports,
    folder: TempDir,
}

#[derive(Debug)]
struct Ports {
    amqp: Port,
    #[cfg(feature = "tls")]
    tls: Port,
    erlang: Port,
    port_mapper: Port,
}

impl RabbitMqServer {
    /// One server for all tests of this process, since each takes many seconds to start.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<RabbitMqServer> = LazyLock::new(RabbitMqServer::start);
        &SHARED
    }

    /// Starts a server that a test may kill, and waits until it listens.
    pub fn start() -> Self {
        let folder = TempDir::with_prefix("redbrook-rabbitmq-").expect("cannot create a scratch folder");
        let ports = Ports {
            amqp: Port::reserve(),
            #[cfg(feature = "tls")]
            tls: Port::reserve(),
            erlang: Port::reserve(),
            port_mapper: Port::reserve(),
        };
        let config = format!("listeners.tcp.1 = 127.0.0.1:{}\nlog.console = true\n", ports.amqp.number);
        #[cfg(feature = "tls")]
        let config = config + &tls_config(folder.path(), ports.tls.number);
        for (file, text) in [("rabbitmq.conf", &*config), ("plugins", "[].")] {
            fs::write(folder.path().join(file), text).expect("cannot write the server's configuration");
        }

        let program = program();
        let mut mapper = Command::new("epmd");
        mapper.envs(environment(&program, &ports, &folder)).stdin(Stdio::null());
        let port_mapper = Process::spawn(&mut mapper, folder.path());
        let mut server = Self { process: None, _port_mapper: port_mapper, program, ports, folder };
        server.restart();
        server
    }

    /// The address that it listens on, which is the same after a restart.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports.amqp.number).into()
    }

    /// `amqp://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("amqp://{}", self.address())
    }

    /// `amqps://127.0.0.1:PORT`, and the options that name the certificates, of which it requires the client's.
    #[cfg(feature = "tls")]
    pub fn tls_url(&self) -> String {
        let files = [("tls_ca", "ca.crt"), ("tls_cert", "client.crt"), ("tls_key", "client.key")];
        let option = |(option, file)| format!("{option}={}", self.folder.path().join(file).display());
        format!("amqps://127.0.0.1:{}?{}", self.ports.tls.number, files.map(option).join("&"))
    }

    /// Runs `rabbitmqctl`, which takes a second or more, and returns what it prints.
    #[track_caller]
    pub fn control(&self, args: &[&str]) -> String {
        let mut command = Command::new(self.program.with_file_name("rabbitmqctl"));
        command.envs(environment(&self.program, &self.ports, &self.folder)).arg("--silent").args(args);
        let output = command.output().expect("cannot run rabbitmqctl");
        assert!(output.status.success(), "{args:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Ends the server with SIGKILL. Its folder and ports are kept for [`restart`](Self::restart).
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills the server if it runs, starts it again, and waits until it has loaded its data.
    pub fn restart(&mut self) {
        self.kill();
        let log = File::create(self.folder.path().join("server.log")).expect("cannot open the server's log");
        let mut command = Command::new(&self.program);
        command
            .envs(environment(&self.program, &self.ports, &self.folder))
            .stdin(Stdio::null())
            .stderr(log.try_clone().expect("cannot share the server's log"))
            .stdout(log);
        let mut process = Process::spawn(&mut command, self.folder.path());
        let start = Instant::now();
        while TcpStream::connect(self.address()).is_err() {
            let hopeless = process.has_exited() || start.elapsed() > 3 * PATIENCE;
            assert!(!hopeless, "RabbitMQ did not start:\n{}", self.log());
            std::thread::sleep(Duration::from_millis(50));
        }
        self.process = Some(process);
    }

    /// Everything that the server has logged since it last started.
    pub fn log(&self) -> String {
        let log = fs::read(self.folder.path().join("server.log")).expect("cannot read the server's log");
        String::from_utf8_lossy(&log).into_owned()
    }
}

/// The program named by the variable, else the one in the cache, else Debian's. `scripts/test` looks likewise.
fn program() -> PathBuf {
    let cached = cache_folder().map(|cache| cache.join("servers/rabbitmq/bin/rabbitmq-server"));
    let usual = cached.into_iter().chain(["/usr/lib/rabbitmq/bin/rabbitmq-server".into()]);
    let named = env::var_os("REDBROOK_RABBITMQ_SERVER").map(PathBuf::from);
    named.or_else(|| usual.into_iter().find(|path| path.exists())).expect(
        "this test needs RabbitMQ and none was found: run `scripts/test` once to install it, \
         or set REDBROOK_RABBITMQ_SERVER to the path of its rabbitmq-server",
    )
}

fn environment(program: &Path, ports: &Ports, folder: &TempDir) -> Vec<(&'static str, OsString)> {
    // Erlang may be installed beside the server.
    let path = env::var_os("PATH").unwrap_or_default();
    let path = program.parent().map(PathBuf::from).into_iter().chain(env::split_paths(&path));
    let within = |file| folder.path().join(file).into_os_string();
    vec![
        ("PATH", env::join_paths(path).expect("the server's folder cannot be put on PATH")),
        ("HOME", folder.path().into()),
        ("ERL_CRASH_DUMP_SECONDS", "0".into()),
        ("ERL_EPMD_ADDRESS", "127.0.0.1".into()),
        ("ERL_EPMD_PORT", ports.port_mapper.number.to_string().into()),
        ("RABBITMQ_NODENAME", NODE.into()),
        ("RABBITMQ_DIST_PORT", ports.erlang.number.to_string().into()),
        ("RABBITMQ_CONF_ENV_FILE", within("none.conf")),
        ("RABBITMQ_CONFIG_FILE", within("rabbitmq.conf")),
        ("RABBITMQ_ENABLED_PLUGINS_FILE", within("plugins")),
        ("RABBITMQ_MNESIA_BASE", within("data")),
        ("RABBITMQ_LOG_BASE", within("logs")),
        // With this the script becomes the server, so that a signal reaches it.
        ("RABBITMQ_ALLOW_INPUT", "1".into()),
        ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", format!("{ERLANG_ARGS} {BROKER_ARGS}").into()),
        ("RABBITMQ_CTL_ERL_ARGS", ERLANG_ARGS.into()),
    ]
}

#[cfg(feature = "tls")]
fn tls_config(folder: &Path, port: u16) -> String {
    let certificates = crate::Certificates::generate();
    for file in ["ca.crt", "server.crt", "server.key", "client.crt", "client.key"] {
        fs::copy(certificates.path(file), folder.join(file)).expect("cannot copy a certificate");
    }
    let folder = folder.display();
    format!(
        "listeners.ssl.1 = 127.0.0.1:{port}\n\
         ssl_options.cacertfile = {folder}/ca.crt\n\
         ssl_options.certfile = {folder}/server.crt\n\
         ssl_options.keyfile = {folder}/server.key\n\
         ssl_options.verify = verify_peer\n\
         ssl_options.fail_if_no_peer_cert = true\n"
    )
}

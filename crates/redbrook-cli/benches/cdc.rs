//! A job that writes a table's rows and changes to a file, beside PostgreSQL's own programs doing the same.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use redbrook_testkit::figures::{self, about, heading, median};
use redbrook_testkit::{DatabaseServer, Engine, Sql};

const ROWS: u64 = if cfg!(debug_assertions) { 10_000 } else { 1_000_000 };
const ROUNDS: usize = 3;
const TABLE: &str = "CREATE TABLE orders (id bigint PRIMARY KEY, customer int, status text, \
                     total numeric(10,2), placed_at timestamptz, note text)";
/// Like PostgreSQL's programs, it keeps no state and syncs nothing.
const PLAIN_JOB: &str =
    "{name: plain, source: {postgres_cdc: {url: '${URL}', tables: [orders]}}, sinks: [{stdout: {}}]}";
const JOB: &str = "{name: bench, source: {postgres_cdc: {url: '${URL}', tables: [orders]}}, \
                   sinks: [{file: {path: out.jsonl}}]}";
const WORK: [&str; 4] = [
    "A snapshot, to standard output | `COPY` through `psql`",
    "A snapshot, exactly once | `COPY` through `psql`",
    "One transaction, exactly once | `pg_recvlogical`",
    "Transactions of 10 rows, exactly once | `pg_recvlogical`",
];

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy)]
struct Run {
    seconds: f64,
    peak_megabytes: f64,
}

fn main() -> Outcome<()> {
    let server = DatabaseServer::start(Engine::Postgres);
    let rounds = (0..ROUNDS).map(|_| round(&server)).collect::<Outcome<Vec<_>>>()?;
    heading("Work | Beside | Rows a second | Theirs | Ratio | Peak MB");
    for (index, work) in WORK.into_iter().enumerate() {
        let [ours, theirs] =
            [0, 1].map(|side| median(rounds.iter().map(|runs| ROWS as f64 / runs[index][side].seconds)));
        let peak = rounds.iter().map(|runs| runs[index][0].peak_megabytes).fold(0.0, f64::max);
        println!("| {work} | {} | {} | {:.2} | {peak:.0} |", about(ours), about(theirs), ours / theirs);
    }
    Ok(())
}

/// For each kind of work, our run and the peer's.
fn round(server: &DatabaseServer) -> Outcome<Vec<[Run; 2]>> {
    let (url, folder) = (server.create_database(), tempfile::tempdir()?);
    let (mut sql, folder) = (Sql::connect(&url)?, folder.path());
    fs::write(folder.join("job.yaml"), JOB)?;
    let redbrook = |arguments: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_redbrook"));
        measure(command.args(arguments.split(' ')).env("URL", &url), folder)
    };
    fs::write(folder.join("plain.yaml"), PLAIN_JOB)?;
    let checked = |arguments: &str, file: &str, expected: u64| -> Outcome<Run> {
        let run = redbrook(arguments)?;
        let lines = BufReader::new(File::open(folder.join(file))?).split(b'\n').count() as u64;
        if lines == expected { Ok(run) } else { Err(format!("{lines} rows, not {expected}").into()) }
    };
    let catch_up = |expected| checked("run job.yaml --store state --catch-up", "out.jsonl", expected);

    sql.run(&format!("{TABLE}; {}", insert("1", &ROWS.to_string())));
    sql.run("VACUUM ANALYZE orders");
    let copy =
        measure(server.tool("psql").args([&url, "-c", "COPY orders TO STDOUT", "-o", "peer"]), folder)?;
    let plain = checked("run plain.yaml --drain", "printed", ROWS)?;
    redbrook("cdc drop plain.yaml")?;
    let mut runs = vec![[plain, copy], [catch_up(ROWS)?, copy]];
    sql.run("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')");
    for (first, step) in [(ROWS + 1, ROWS), (2 * ROWS + 1, 10)] {
        let (last, rows) = (first + ROWS - 1, insert("i", &format!("i + {step} - 1")));
        sql.run("SET synchronous_commit = off");
        sql.run(&format!(
            "DO $$ BEGIN FOR i IN {first}..{last} BY {step} LOOP {rows}; COMMIT; END LOOP; END $$"
        ));
        sql.run("CHECKPOINT");
        let end = sql.value("SELECT pg_current_wal_lsn()");
        let options =
            "--slot peer --start --no-loop -f peer -o proto_version=1 -o publication_names=redbrook_bench";
        let mut peer = server.tool("pg_recvlogical");
        let peer = measure(peer.args(options.split(' ')).args(["-d", &url, "--endpos", &end]), folder)?;
        runs.push([catch_up(last)?, peer]);
    }
    sql.run("SELECT pg_drop_replication_slot('peer')");
    redbrook("cdc drop job.yaml").map(|_| runs)
}

fn insert(first: &str, last: &str) -> String {
    format!(
        "INSERT INTO orders SELECT n, n % 5000, 'paid', n % 100000 / 100.0, now(), md5(n::text) \
         FROM generate_series({first}, {last}) n"
    )
}

/// From its start to its exit.
fn measure(command: &mut Command, folder: &Path) -> Outcome<Run> {
    let errors = folder.join("errors");
    command.current_dir(folder).stdin(Stdio::null());
    command.stdout(File::create(folder.join("printed"))?).stderr(File::create(&errors)?);
    let (began, mut child, mut peak_megabytes) = (Instant::now(), command.spawn()?, 0.0);
    loop {
        peak_megabytes = figures::peak_megabytes(child.id()).unwrap_or(peak_megabytes);
        match child.try_wait()? {
            Some(exit) if exit.success() => {
                return Ok(Run { seconds: began.elapsed().as_secs_f64(), peak_megabytes });
            }
            Some(exit) => return Err(format!("{command:?}: {exit}: {}", fs::read_to_string(errors)?).into()),
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}

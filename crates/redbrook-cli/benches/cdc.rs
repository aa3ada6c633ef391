//! A job that writes a table's rows and changes to a file, beside PostgreSQL's own programs doing the same.
//!
//! `cargo bench -p redbrook-cli --bench cdc`

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use redbrook_testkit::{DatabaseServer, Engine, Sql};

const ROWS: u64 = if cfg!(debug_assertions) { 10_000 } else { 1_000_000 };
const ROUNDS: usize = 3;
const TABLE: &str = "CREATE TABLE orders (id bigint PRIMARY KEY, customer int, status text, \
                     total numeric(10,2), placed_at timestamptz, note text)";
const JOB: &str = "{name: bench, source: {postgres_cdc: {url: '${URL}', tables: [orders]}}, \
                   sinks: [{file: {path: out.jsonl}}]}";
const WORK: [&str; 3] = ["snapshot, beside COPY", "one transaction", "transactions of 10 rows"];

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

struct Run {
    seconds: f64,
    peak_kilobytes: u64,
}

fn main() -> Outcome<()> {
    let server = DatabaseServer::start(Engine::Postgres);
    let rounds = (0..ROUNDS).map(|_| round(&server)).collect::<Outcome<Vec<_>>>()?;
    println!("{ROWS} rows; the median of {ROUNDS} rounds, in rows a second");
    println!("{:26}{:>12}{:>12}{:>8}{:>10}", "", "Redbrook", "PostgreSQL", "ratio", "peak MB");
    for (index, work) in WORK.into_iter().enumerate() {
        let [ours, theirs] = [0, 1].map(|side| {
            let mut rates = Vec::from_iter(rounds.iter().map(|runs| ROWS as f64 / runs[index][side].seconds));
            rates.sort_by(f64::total_cmp);
            rates[ROUNDS / 2]
        });
        let peak = rounds.iter().map(|runs| runs[index][0].peak_kilobytes).max().unwrap_or(0) / 1024;
        println!("{work:26}{ours:>12.0}{theirs:>12.0}{:>8.2}{peak:>10}", ours / theirs);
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
    let catch_up = |expected: u64| -> Outcome<Run> {
        let run = redbrook("run job.yaml --store state --catch-up")?;
        let lines = BufReader::new(File::open(folder.join("out.jsonl"))?).split(b'\n').count() as u64;
        if lines == expected { Ok(run) } else { Err(format!("{lines} rows, not {expected}").into()) }
    };

    sql.run(&format!("{TABLE}; {}", insert("1", &ROWS.to_string())));
    sql.run("VACUUM ANALYZE orders");
    let copy =
        measure(server.tool("psql").args([&url, "-c", "COPY orders TO STDOUT", "-o", "peer"]), folder)?;
    let mut runs = vec![[catch_up(ROWS)?, copy]];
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
    let (began, mut peak_kilobytes, errors) = (Instant::now(), 0, folder.join("errors"));
    let mut child =
        command.current_dir(folder).stdin(Stdio::null()).stderr(File::create(&errors)?).spawn()?;
    loop {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let peak = |line: &str| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok();
        peak_kilobytes = status.lines().find_map(peak).unwrap_or(peak_kilobytes);
        match child.try_wait()? {
            Some(exit) if exit.success() => {
                return Ok(Run { seconds: began.elapsed().as_secs_f64(), peak_kilobytes });
            }
            Some(exit) => return Err(format!("{command:?}: {exit}: {}", fs::read_to_string(errors)?).into()),
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}

//! What watching a job costs, what an idle one costs, and how quickly status comes from a crowded store.

mod support;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use redbrook_testkit::eventually_blocking;
use redbrook_testkit::figures::{about, cpu_time, heading, median};

use crate::support::{Outcome, Running, Site};

const SHRINK: u32 = if cfg!(debug_assertions) { 20 } else { 1 };
const WINDOW: &str = "steps: [{window: {tumble: 1m, by: [shop], aggregate: {orders: count(*)}}}]
sinks: [{stream: {key: out}}]";

fn main() -> Outcome<()> {
    costs()?;
    crowd()
}

/// Runs differ by more than scraping costs, so it is measured alone: a scrape does the same work whatever the load.
fn costs() -> Outcome<()> {
    let site = Site::new()?;
    site.write_job(&format!(
        "name: idle\nsource: {{stream: {{key: in, partitions: 4}}, time: {{}}}}\n{WINDOW}"
    ))?;
    site.server.query::<String>(&["XADD", "in:0", "*", "shop", "north"]);
    let job = site.start("run job.yaml --listen 127.0.0.1:0")?;
    let (address, used) = (address_of(&job), || cpu_time(job.child.id()));
    sleep(Duration::from_secs(2));

    let (span, before) = (Duration::from_secs(20) / SHRINK, used());
    sleep(span);
    let idle = (used() - before).div_duration_f64(span);
    let (scrapes, before) = (5_000 / SHRINK, used());
    (0..scrapes).try_for_each(|_| get(&address, "/metrics").map(drop))?;
    let scrape = (used() - before) / scrapes;

    heading("A window over four streams | Per cent of a core");
    println!("| Idle | {:.2} |", idle * 100.0);
    println!("| More, for a scrape of `/metrics` every second | {:.2} |", scrape.as_secs_f64() * 100.0);
    Ok(())
}

fn crowd() -> Outcome<()> {
    let (site, jobs, letters) = (Site::new()?, 100 / SHRINK, 100_000 / SHRINK);
    let _worker = site.start("worker")?;
    let rejecting = format!(
        "{{generate: {{count: {letters}}}}}\nsteps: [{{set: {{n: n / 0}}}}]\nsinks: [{{stdout: {{}}}}]"
    );
    for job in 0..jobs {
        let waiting = format!("{{stream: {{key: in}}, time: {{}}}}\n{WINDOW}");
        site.write_job(&format!("name: job{job}\nsource: {}", if job == 0 { &rejecting } else { &waiting }))?;
        site.run("job submit job.yaml")?;
    }
    let console = site.start("console --listen 127.0.0.1:0")?;
    let address = address_of(&console);
    eventually_blocking("every job to run", || {
        let list = get(&address, "/api/jobs").expect("the console answers");
        list.matches(r#""state":"running""#).count() == jobs as usize - 1
            && list.contains(r#""state":"finished""#)
    });

    heading(&format!("With {jobs} jobs and {} dead letters | Median ms", about(letters.into())));
    for command in ["job list", "job status job1", "job dlq list job0"] {
        time(command, || site.run(command))?;
    }
    for path in ["/api/jobs", "/api/jobs/job1", "/api/jobs/job0/dead-letters", "/metrics"] {
        time(path, || get(&address, path).map(drop))?;
    }
    Ok(())
}

fn time(what: &str, work: impl Fn() -> Outcome<()>) -> Outcome<()> {
    let mut times = Vec::new();
    for _ in 0..3 {
        // Longer than the console keeps an answer.
        sleep(Duration::from_millis(1_100));
        let start = Instant::now();
        work()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    println!("| `{what}` | {} |", about(median(times)));
    Ok(())
}

fn address_of(process: &Running) -> String {
    let find = || Some(process.said().ok()?.split_once("http://")?.1.split_once('/')?.0.to_owned());
    eventually_blocking("it to listen", || find().is_some());
    find().expect("it has said so")
}

fn get(address: &str, path: &str) -> Outcome<String> {
    let (mut stream, mut reply) = (TcpStream::connect(address)?, String::new());
    stream.write_all(
        format!("GET {path} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n\r\n").as_bytes(),
    )?;
    stream.read_to_string(&mut reply)?;
    if reply.starts_with("HTTP/1.1 200") { Ok(reply) } else { Err(reply.into()) }
}

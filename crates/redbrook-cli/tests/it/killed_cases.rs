//! Every case under `cases/operators` again: on Valkey, into a stream, and killed at seeded points.
//!
//! A case would be over in a commit or two, so its first source comes in instalments, one for each worker. A proxy
//! holds the worker at the chosen point until it is killed. The seed is made from the case's name.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use fastrand::Rng;
use redbrook_testkit::{Proxy, Server, eventually_blocking, soak};

use crate::cases::{cases_under, expected, rules};
use crate::orders::entries;
use crate::rows::difference;
use crate::support::{Desk, repository};

/// Most of a case's time goes in waiting for a dead worker's leases.
const CASES_AT_ONCE: usize = 3;

#[test]
fn every_operator_gives_its_rows_through_kills() {
    let cases = Mutex::new(cases_under(&repository().join("cases/operators")));
    assert!(!cases.lock().unwrap().is_empty());
    let next = || cases.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..CASES_AT_ONCE {
            scope.spawn(|| std::iter::from_fn(next).for_each(|case| survives_kills(&case)));
        }
    });
}

fn survives_kills(case: &Path) {
    let name = case.file_name().unwrap().to_str().unwrap();
    let mut rng = Rng::with_seed(name.bytes().fold(0, |seed, byte| seed.rotate_left(7) ^ u64::from(byte)));
    let (trial, input) = Trial::new(case);
    let lines: Vec<&str> = input.split_inclusive('\n').collect();
    let instalments = if soak() { 30 } else { 4 };

    let (mut kills, mut fed) = (Vec::new(), 0);
    for instalment in 1..=instalments {
        let until = lines.len() * (instalment * 10 - rng.usize(1..6)) / (instalments * 10);
        trial.desk.append(&trial.input, &lines[fed..until.max(1)].concat());
        fed = until.max(1);
        let before = Standing::of(&trial.server);
        let point = if instalment % 2 == 1 && instalment > 1 {
            Point::Delivered { rows: before.rows + 1 }
        } else {
            Point::InFlight { commits: before.commits + rng.usize(1..=12) }
        };
        kills.extend(trial.kill_at(point, "--catch-up"));
    }
    trial.desk.append(&trial.input, &lines[fed..].concat());
    // The end of the input closes all that is open.
    let commits = Standing::of(&trial.server).commits + rng.usize(1..=12);
    kills.extend(trial.kill_at(Point::InFlight { commits }, ""));
    trial.desk.run(&format!("run job.yaml --store {}", trial.server.url())).exited(0);

    let (end, story) = (Standing::of(&trial.server), format!("{name}, killed at {kills:?}"));
    let rows = entries(&trial.server, "rows");
    assert_eq!(difference(rows, expected(case), &rules(case)["within"]), None, "{story}");
    assert_eq!((end.in_flight, end.blobs), (0, 0), "{story}");

    let mid_run: Vec<_> = kills.iter().filter(|kill| kill.in_flight > 0).collect();
    assert!(mid_run.len() >= 3, "too few kills found batches on their way: {story}");
    assert!(mid_run.iter().any(|kill| kill.blobs > 0), "no kill found any state: {story}");
    // Two rows may well be delivered together.
    let is_partly_written = |kill: &&Standing| (1..end.rows).contains(&kill.rows);
    assert!(end.rows <= 2 || mid_run.iter().any(is_partly_written), "no kill fell among the rows: {story}");
}

/// A case, set to read a file that grows and to write a stream.
struct Trial {
    desk: Desk,
    server: Arc<Server>,
    /// The name of that file.
    input: String,
}

impl Trial {
    /// Also gives the text that the file is to grow to.
    fn new(case: &Path) -> (Self, String) {
        let job = fs::read_to_string(case.join("job.yaml")).unwrap();
        let (desk, mut sources) = (Desk::new(), Vec::new());
        let mut moved = job.replace("stdout: {}", "stream: {key: rows, format: json, field: data}");
        for rest in job.split("path: ").skip(1) {
            let path = rest.split([',', '}', '\n']).next().unwrap();
            let name = path.rsplit('/').next().unwrap();
            let text = fs::read_to_string(case.join(path)).unwrap();
            desk.write(name, if sources.is_empty() { "" } else { &text });
            moved = moved.replace(path, name);
            sources.push((name.to_owned(), text));
        }
        desk.write("job.yaml", &moved);
        let (input, text) = sources.swap_remove(0);
        (Self { desk, server: Arc::new(Server::start()), input }, text)
    }

    /// Runs a worker, and gives what its death left in the store, unless it was done before it came to `point`.
    fn kill_at(&self, point: Point, flags: &str) -> Option<Standing> {
        let (proxy, server) = (Proxy::start(self.server.address()), self.server.clone());
        proxy.stall_when(move || point.is_reached(&Standing::of(&server)));
        let mut worker =
            self.desk.start(&format!("run job.yaml --store {} --lease 300ms {flags}", proxy.url()));
        eventually_blocking("the worker to be held, or to end", || proxy.is_stalled() || worker.has_ended());
        let ended = worker.kill();
        if ended.status.code().is_some() {
            ended.exited(0);
            return None;
        }
        Some(Standing::of(&self.server))
    }
}

#[derive(Clone, Copy)]
enum Point {
    /// The job has made so many commits, and a batch is on its way.
    InFlight { commits: usize },
    /// So many rows are in the stream, and the worker has not heard that the last of them are.
    Delivered { rows: usize },
}

impl Point {
    fn is_reached(self, standing: &Standing) -> bool {
        match self {
            Self::InFlight { commits } => standing.commits >= commits && standing.in_flight > 0,
            Self::Delivered { rows } => standing.rows >= rows,
        }
    }
}

/// What the server holds at one instant, over all of the job's tasks.
#[derive(Debug)]
struct Standing {
    commits: usize,
    /// Batches in outboxes and inboxes.
    in_flight: usize,
    blobs: usize,
    rows: usize,
}

impl Standing {
    fn of(server: &Server) -> Self {
        let (commits, in_flight, blobs, rows) = server.query(&["EVAL", include_str!("standing.lua"), "0"]);
        Self { commits, in_flight, blobs, rows }
    }
}

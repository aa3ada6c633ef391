use redbrook::prelude::*;
use redbrook_testkit::Server;
use serde_json::json;

use crate::orders::entries;
use crate::rows::{assert_same, parse};
use crate::support::{Desk, Ended, Running, repository};

#[path = "../../../../examples/departures.rs"]
mod departures;

fn run(arguments: &str) -> Ended {
    let mut command = Desk::new().command(&format!("run examples/{arguments}"));
    Running::start(command.current_dir(repository()), None).finish().exited(0).said(&["0 late, 0 rejected"])
}

#[test]
fn the_job_file_gives_the_figures_of_the_data() {
    // The hour's three flights left 8 minutes late, 73 minutes late and 4 minutes early.
    let hour = json!({
        "origin": "JFK", "window_start": "2013-03-08T04:00:00Z", "window_end": "2013-03-08T05:00:00Z",
        "flights": 3, "delayed": 1, "mean_delay": 77.0 / 3.0, "worst_delay": 73,
    });
    assert!(run("departures.yaml").rows().contains(&hour));
}

#[tokio::test]
async fn the_job_in_rust_gives_the_same_rows() {
    let desk = Desk::new();
    departures::departures(FileSink::json_lines(desk.path("rows"))).run(MemoryStore::new()).await.unwrap();
    assert_same(parse(&desk.read("rows")), run("departures.yaml").rows());
}

#[test]
fn the_job_on_streams_gives_the_same_rows() {
    let server = Server::start();
    run(&format!("load-flights.yaml --store {}", server.url()));
    run(&format!("departures-stream.yaml --store {} --drain", server.url()));
    assert_same(entries(&server, "departures"), run("departures.yaml").rows());
}

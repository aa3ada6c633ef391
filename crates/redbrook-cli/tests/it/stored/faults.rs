//! The process is killed again and again, each time a little further into the migration.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use redbrook_testkit::soak;

use super::Fixture;

impl Fixture {
    /// Kills a run once the server has had so many of its calls on tasks.
    pub(super) fn kill_after(&self, calls: usize) {
        let mut monitor = TcpStream::connect(self.server.address()).unwrap();
        monitor.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        monitor.write_all(b"MONITOR\r\n").unwrap();
        let mut lines = BufReader::new(monitor).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "+OK");
        let running = self.start(&self.run_job("--lease 1s"));
        lines.filter(|line| line.contains("}:head") && !line.contains(" lua] ")).nth(calls - 1).unwrap();
        running.kill();
    }
}

#[test]
fn kills_on_redis_lose_nothing() {
    let (fixture, mut formats) = (Fixture::of("steps", "redis"), Vec::new());
    fixture.add_the_rest_of_the_input();
    for calls in (1..).step_by(if soak() { 7 } else { 60 }) {
        fixture.kill_after(calls);
        formats.push(fixture.manifest()["format"].take());
        if formats.ends_with(&[2.into(), 2.into()]) {
            break;
        }
    }
    assert!(formats.len() > 4, "{formats:?}");
    fixture.drain("");
    fixture.assert_results();
    fixture.assert_migrated();
}

/// The first kills come while the folder itself is converted.
#[test]
fn kills_in_a_folder_lose_nothing() {
    let (fixture, mut delay) = (Fixture::of("joins", "folder"), Duration::from_millis(5));
    fixture.add_the_rest_of_the_input();
    loop {
        let running = fixture.start(&fixture.run_job("--drain"));
        std::thread::sleep(delay);
        let ended = running.kill();
        if let Some(code) = ended.status.code() {
            assert!(matches!(code, 0 | 3), "{}", ended.stderr);
            break;
        }
        delay = delay.mul_f32(if soak() { 1.03 } else { 1.25 });
    }
    fixture.assert_results();
}

//! What the benchmarks share. Each prints Markdown, which `scripts/bench` puts into the manual.

use std::fmt::Debug;
use std::fs;
use std::str::FromStr;
use std::time::Duration;

/// Starts a table, whose columns are given as `"Work | Rate"`.
pub fn heading(columns: &str) {
    println!("\n| {columns} |\n{}|", "|---".repeat(columns.split('|').count()));
}

/// To three digits, since the rest is noise.
pub fn about(figure: f64) -> String {
    let rounded = format!("{figure:.2e}").parse::<f64>().expect("a float prints as a float");
    let mut text = rounded.to_string();
    if rounded >= 1_000.0 {
        (1..text.len() - 2).rev().step_by(3).for_each(|place| text.insert(place, ','));
    }
    text
}

/// The middle one, or the greater of the middle two.
pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// An option of `scripts/bench`, such as `KEYS`.
pub fn setting<T: FromStr<Err: Debug>>(name: &str, default: T) -> T {
    std::env::var(format!("REDBROOK_BENCH_{name}")).map_or(default, |text| text.parse().expect(name))
}

/// The memory that a running process has now, in megabytes. Like the next two, it needs Linux.
pub fn resident_megabytes(process: u32) -> f64 {
    megabytes(process, "VmRSS:").expect("the process is running")
}

/// The most memory that a process has had, unless it has ended.
pub fn peak_megabytes(process: u32) -> Option<f64> {
    megabytes(process, "VmHWM:")
}

/// The processor time that a running process has used.
pub fn cpu_time(process: u32) -> Duration {
    let fields = fs::read_to_string(format!("/proc/{process}/stat")).expect("the process is running");
    let user_and_system =
        fields.rsplit(')').next().into_iter().flat_map(str::split_whitespace).skip(11).take(2);
    Duration::from_millis(10 * user_and_system.flat_map(str::parse::<u64>).sum::<u64>())
}

fn megabytes(process: u32, name: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix(name))?.trim_end_matches("kB");
    Some(kilobytes.trim().parse::<f64>().ok()? / 1024.0)
}

#[test]
fn figures_keep_three_digits() {
    let shown = [0.012345, 1.0, 12.34, 999.6, 123_456.0, 12_345_678.0].map(about);
    assert_eq!(shown, ["0.0123", "1", "12.3", "1,000", "123,000", "12,300,000"]);
}

//! What the operators cost as their input and their state grow.
//!
//! For a quick look, a number as its argument divides every size, and a name picks the operators that start with it.
//! `commits` gives only the two tables on Valkey.

mod commits;
mod growth;
mod jobs;
mod panes;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

// On one thread, a job's time is its work, however well it would spread.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome<()> {
    let argument = std::env::args().skip(1).find(|argument| !argument.starts_with("--"));
    let argument = argument.as_deref().unwrap_or("1");
    if argument == "commits" {
        return report_commits(1_000_000).await;
    }
    let Ok(divisor) = argument.parse::<std::num::NonZeroU32>() else {
        return growth::report(100_000, argument).await;
    };
    growth::report(100_000 / divisor, "").await?;
    panes::report(120_000 / divisor).await?;
    report_commits(1_000_000 / divisor).await
}

async fn report_commits(entries: u32) -> Outcome<()> {
    commits::report_long_list(entries).await?;
    commits::report_closing_windows(entries).await
}

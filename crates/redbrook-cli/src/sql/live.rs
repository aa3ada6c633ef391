//! A table that is kept up to date on the screen.

use std::time::Duration;

use indicatif::{ProgressDrawTarget, ProgressStyle};
use redbrook::job::{ResultSet, RunningQuery};
use tokio::time::{MissedTickBehavior, interval};

use super::print::{self, Columns};
use super::table;
use crate::exit::Failure;
use crate::output;
use crate::terminal::BAR;

const REFRESH: Duration = Duration::from_millis(200);
/// The borders, the header, the count, and a line for the cursor.
const OTHER_LINES: u16 = 6;
const LINES_WITHOUT_A_SCREEN: u16 = 50;

/// Shows the result as it changes. If its sources end, it gives the final one and leaves the screen empty.
pub(super) async fn follow(query: &mut RunningQuery) -> Result<ResultSet, Failure> {
    let (mut result, mut columns) = (ResultSet::new(), Columns::new(query.columns()));
    let (mut screen, mut refresh) = (Screen::new(), interval(REFRESH));
    refresh.set_missed_tick_behavior(MissedTickBehavior::Delay);
    refresh.reset();
    loop {
        tokio::select! {
            changes = query.next() => match changes? {
                Some(changes) => result.apply(changes),
                None => break,
            },
            _ = refresh.tick() => screen.show(draw(&result, &mut columns)?).await?,
        }
    }
    screen.shown.clear();
    Ok(result)
}

fn draw(result: &ResultSet, columns: &mut Columns) -> Result<String, Failure> {
    let lines = table::screen_size().map_or(LINES_WITHOUT_A_SCREEN, |(_, lines)| lines);
    let rows = Vec::from_iter(result.iter().take(lines.saturating_sub(OTHER_LINES).max(1).into()));
    columns.learn(rows.iter().copied())?;
    let mut count = table::count(result.len());
    if rows.len() < result.len() {
        count += &format!(", of which the first {} are shown", rows.len());
    }
    Ok(if columns.names.is_empty() {
        count
    } else {
        format!("{}\n{count}", table::compact(&columns.names, &rows)?)
    })
}

/// The table takes the place of the progress bar, so warnings come above it. What it showed last stays when it is dropped.
struct Screen {
    shown: String,
}

impl Screen {
    fn new() -> Self {
        BAR.reset();
        BAR.set_style(ProgressStyle::with_template("{msg}").expect("the template is valid"));
        BAR.set_message("");
        BAR.set_draw_target(ProgressDrawTarget::stdout());
        Self { shown: String::new() }
    }

    async fn show(&mut self, table: String) -> Result<(), Failure> {
        if table == self.shown {
            return Ok(());
        }
        self.shown.clone_from(&table);
        // Where the cursor cannot be moved, each version follows the last.
        if BAR.is_hidden() {
            return print::write(table + "\n").await;
        }
        BAR.set_message(table);
        BAR.force_draw();
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let is_erased = !BAR.is_hidden();
        BAR.finish_and_clear();
        BAR.set_draw_target(ProgressDrawTarget::hidden());
        if is_erased && !self.shown.is_empty() {
            // A terminal that is gone has no use for it.
            output::print(&self.shown).ok();
        }
    }
}

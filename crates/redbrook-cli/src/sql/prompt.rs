//! The prompt.

use std::path::{Path, PathBuf};

use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use super::statements::Statements;
use super::{Ending, Session, cannot_listen};
use crate::exit::{Failure, Status};
use crate::run::signals::Signals;
use crate::terminal;

const HISTORY_FILE: &str = ".redbrook_history";
const HISTORY_LENGTH: usize = 1_000;
const WORDS_FOR_LEAVING: [&str; 5] = ["exit", "quit", ".exit", ".quit", "\\q"];

pub(super) async fn converse(session: &Session) -> Result<Status, Failure> {
    let mut prompt = Prompt::new().map_err(cannot_read)?;
    terminal::say("End a query with `;`. Ctrl-C stops one, and Ctrl-D leaves.");
    while let Some(mut statements) = tokio::task::block_in_place(|| prompt.read())? {
        let mut interrupts = Signals::interrupts().map_err(cannot_listen)?;
        while let Some(sql) = statements.next().await? {
            match session.run(&sql, &mut interrupts).await {
                Ok(Ending::Finished(_)) => continue,
                Ok(Ending::Stopped) => terminal::say("stopped"),
                Err(failure) => {
                    if let closed @ Status::ClosedPipe = failure.report() {
                        return Ok(closed);
                    }
                }
            }
            break;
        }
    }
    Ok(Status::Done)
}

struct Prompt {
    editor: DefaultEditor,
    /// `None` once it has proved unusable.
    history: Option<PathBuf>,
}

impl Prompt {
    fn new() -> rustyline::Result<Self> {
        // The prompt stays on the terminal when the rows go elsewhere.
        let config =
            Config::builder().max_history_size(HISTORY_LENGTH)?.behavior(Behavior::PreferTerm).build();
        let history = std::env::home_dir().map(|home| home.join(HISTORY_FILE));
        let mut prompt = Self { editor: DefaultEditor::with_config(config)?, history };
        prompt.use_history(|editor, path| if path.exists() { editor.load_history(path) } else { Ok(()) });
        Ok(prompt)
    }

    /// Reads lines until the statements in them are complete. It gives `None` when the user leaves.
    fn read(&mut self) -> Result<Option<Statements>, Failure> {
        let (mut statements, mut typed) = (Statements::default(), String::new());
        while typed.is_empty() || statements.is_unfinished() {
            let line = match self.editor.readline(if typed.is_empty() { "redbrook> " } else { "     ...> " })
            {
                Ok(line) if typed.is_empty() && is_for_leaving(&line) => return Ok(None),
                Ok(line) => line + "\n",
                Err(ReadlineError::Interrupted) => return Ok(Some(Statements::default())),
                Err(ReadlineError::Eof) => return Ok(None),
                Err(error) => return Err(cannot_read(error)),
            };
            statements.add(&line)?;
            typed += &line;
        }
        self.editor.add_history_entry(typed.trim()).map_err(cannot_read)?;
        self.use_history(|editor, path| editor.append_history(path));
        Ok(Some(statements))
    }

    fn use_history(&mut self, action: impl FnOnce(&mut DefaultEditor, &Path) -> rustyline::Result<()>) {
        if let Some(path) = &self.history
            && let Err(error) = action(&mut self.editor, path)
        {
            tracing::warn!("the history is not kept, since {} cannot be used: {error}", path.display());
            self.history = None;
        }
    }
}

fn is_for_leaving(line: &str) -> bool {
    WORDS_FOR_LEAVING.contains(&&*line.trim().trim_end_matches(';').to_lowercase())
}

fn cannot_read(error: ReadlineError) -> Failure {
    Failure::failed(format!("cannot read from the terminal: {error}"))
}

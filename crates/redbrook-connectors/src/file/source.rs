use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redbrook_core::source::{Batch, Extent, Flow, Lag, Listed, Source, Split};
use redbrook_core::{Cause, DeadLetter, Error, Result};

use super::folders::Folders;
use super::follow::Follower;
use super::known::KnownFiles;
use super::pass::Pass;
use super::pattern::live_files;
use super::peers::Peers;
use super::rotation::{Log, Reach};
use super::text::{TextFile, is_gzip};
use super::{FilePosition, Location, is_within, listing, lock, other_than_file};
use crate::Reading;
use crate::format::{Encoding, Format};
use crate::output::unblock;
use crate::scan::{Scanner, Settings, Tail, Tracker};

/// How often a followed pattern is matched again.
const LOOK_FOR_FILES: Duration = Duration::from_secs(2);

/// Reads a file, or all that match a pattern such as `logs/*.csv`, exactly once. A name that ends in `.gz` is unpacked.
///
/// A job that is run again goes on where it stopped. The file may have grown by then. If it was replaced or cut
/// short, the job stops and says so.
pub struct FileSource<T> {
    location: Location,
    settings: Settings<T>,
    follows: bool,
    allows_gaps: bool,
    allowed_folders: Option<Arc<[PathBuf]>>,
    folders: Arc<Folders>,
    /// Those of the present run, if it follows a pattern.
    peers: Mutex<Option<Arc<Peers>>>,
}

impl<T> FileSource<T> {
    /// Reads the file at `path`. The path names the source in the job's plan and in dead letters.
    pub fn new(path: impl Into<PathBuf>, format: impl Into<Format<T>>) -> Self {
        let (location, settings) = (Location::new(path), Settings::new(format.into()));
        Self {
            location,
            settings,
            follows: false,
            allows_gaps: false,
            allowed_folders: None,
            folders: Arc::default(),
            peers: Mutex::default(),
        }
    }

    /// Waits for more lines at the end of a file, through rotations, and for more files that match a pattern.
    #[must_use]
    pub fn follow(self) -> Self {
        Self { follows: true, ..self }
    }

    /// With [`follow`](Self::follow) or a pattern: warns and reads on if a file went away before the job could read it.
    #[must_use]
    pub fn allow_gaps(self) -> Self {
        Self { allows_gaps: true, ..self }
    }

    /// The folder that a relative path starts from, in place of the current one. It is no part of the name.
    #[must_use]
    pub fn relative_to(mut self, folder: impl Into<PathBuf>) -> Self {
        self.location.folder = folder.into();
        self
    }

    /// Fails at a file that lies outside these folders, as a link among the matches of a pattern may.
    #[must_use]
    pub fn within(self, folders: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { allowed_folders: Some(folders.into_iter().collect()), ..self }
    }

    /// The encoding of a file that has no byte-order mark. The default is UTF-8.
    #[must_use]
    pub fn encoding(mut self, encoding: Encoding) -> Self {
        self.settings.encoding = encoding;
        self
    }

    /// The size, in bytes and with its line end, past which a record is rejected. The default is 4 MiB.
    #[must_use]
    pub fn max_record_size(mut self, bytes: usize) -> Self {
        self.settings.max_record_size = bytes;
        self
    }

    fn settings_of(&self, split: &str) -> Settings<T> {
        let may_be_blank = self.follows || self.location.of_split(split).written != self.location.written;
        Settings { may_be_blank, ..self.settings.clone() }
    }

    fn log_of(&self, split: &str) -> Log {
        let live = self.location.of_split(split);
        let pattern = (live.written != self.location.written).then(|| self.location.clone());
        let (allowed_folders, folders) = (self.allowed_folders.clone(), self.folders.clone());
        Log { live, pattern, allowed_folders, encoding: self.settings.encoding, folders }
    }

    fn check_options(&self) -> Result<()> {
        match self.allows_gaps && !self.follows && !self.location.has_wildcards() {
            true => Err(Error::invalid("`allow_gaps` is for a file with `follow`, or for a pattern")
                .at(format!("file {}", self.location.name()))),
            false => Ok(()),
        }
    }
}

impl<T: Send + 'static> Source for FileSource<T> {
    type Item = T;
    type Position = FilePosition;
    type Reader = Reading<T, FilePosition>;

    fn name(&self) -> String {
        format!("file {}", self.location.name())
    }

    async fn splits(&self) -> Result<Vec<String>> {
        self.check_options()?;
        let (location, follows, log) =
            (self.location.clone(), self.follows, self.log_of(&self.location.name()));
        unblock(move || {
            let path = location.path();
            if location.has_wildcards() && !path.exists() {
                let files = location.files()?;
                let names: Vec<_> = match follows {
                    true => live_files(&files).map(|(name, _)| name.clone()).collect(),
                    false => files.into_iter().map(|(name, _)| name).collect(),
                };
                return match names.is_empty() {
                    true => Err(Error::failed(format!("no file matches {}", path.display()))),
                    false => Ok(names),
                };
            }
            let is_rotating = follows && log.list(Reach::Own).is_ok_and(|files| !files.is_empty());
            if !is_rotating {
                open_file(&location)?;
            }
            Ok(vec![location.name()])
        })
        .await
    }

    fn discovery_interval(&self) -> Option<Duration> {
        (self.follows && self.is_pooled()).then_some(LOOK_FOR_FILES)
    }

    fn is_pooled(&self) -> bool {
        self.location.has_wildcards()
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        self.check_options()?;
        let (pattern, log) = (self.location.clone(), self.log_of(&self.location.name()));
        let peers = self.follows.then(|| lock(&self.peers).clone().unwrap_or_default());
        unblock(move || match peers {
            Some(peers) => listing::of_logs(&Log { pattern: Some(pattern), ..log }, &peers),
            None => listing::of_files(&pattern),
        })
        .await
    }

    fn resume(&self, positions: impl Iterator<Item = Result<(String, FilePosition)>>) -> Result<()> {
        *lock(&self.peers) = self.follows.then(|| Peers::at(positions).map(Arc::new)).transpose()?;
        Ok(())
    }

    async fn open(&self, split: Split<FilePosition>) -> Result<Self::Reader> {
        self.settings.check()?;
        let (log, settings) = (self.log_of(&split.name), self.settings_of(&split.name));
        let (location, is_matched) = (log.live.clone(), log.pattern.is_some());
        let (follows, allows_gaps) = (self.follows, self.allows_gaps);
        let peers = lock(&self.peers).clone().filter(|_| is_matched);
        unblock(move || {
            if !log.allowed_folders.iter().all(|folders| is_within(&location.path(), folders)) {
                return Err(location.read_error("it leads outside the allowed folders; remove that link"));
            }
            // The files of a pattern come and go.
            if is_matched && !location.path().exists() && !follows {
                if !allows_gaps {
                    return Err(location.read_error(
                        "it went away before the job had read all of it; put it back, or set `allow_gaps` to go on without it",
                    ));
                }
                tracing::warn!(
                    "{} is gone, so any lines that the job had not read are lost",
                    location.name()
                );
                let last = Batch::new(Vec::new(), split.position.unwrap_or_default(), Flow::Ended);
                return Ok(Reading::new(|mut outlet| async move {
                    outlet.give(last).await;
                    Ok(())
                }));
            }
            if !follows {
                let mut pass = open_pass(&location, &settings, &split, is_matched)?;
                return Ok(Reading::new(|mut outlet| async move {
                    loop {
                        let batch = pass.read(outlet.limit()).await?;
                        outlet.give(FilePosition::of(batch.position).after(batch)).await;
                    }
                }));
            }
            let may_be_gone = allows_gaps || split.is_watched || (is_matched && !location.path().exists());
            let (name, mut known) = (split.name.clone(), KnownFiles::new(log, split));
            if !may_be_gone {
                known.check()?;
            }
            Ok(Reading::new(|outlet| async move {
                known.peer = peers.map(|peers| peers.join(&name));
                Follower::new(known, settings).run(outlet).await
            }))
        })
        .await
    }

    async fn check(&self, split: Split<FilePosition>) -> Result<()> {
        let (location, settings) = (self.location.of_split(&split.name), self.settings.clone());
        self.open(split).await?;
        // A file that is still to be written has no header to be wrong.
        unblock(move || {
            let Ok(text) = open_text(&location, settings.encoding, true) else { return Ok(()) };
            let head = text.head().map_err(|error| location.read_error(error))?;
            let mut scanner =
                Scanner::new(&location.name(), Settings { encoding: text.encoding, ..settings }, Tail::Whole);
            if head.trim_ascii_start().contains(&b'\n') {
                scanner.resume(&head, Tracker::default())
            } else {
                Ok(())
            }
        })
        .await
    }

    async fn lag(&self, split: Split<FilePosition>) -> Result<Lag> {
        let (location, encoding) = (self.location.of_split(&split.name), self.settings.encoding);
        let offset = split.position.map_or(0, |position| position.text.offset);
        unblock(move || Ok(Lag::of_bytes(open_text(&location, encoding, true)?.size_after(offset)))).await
    }

    fn record_size_limit(&self) -> usize {
        self.settings.max_record_size
    }

    fn can_reread(&self) -> bool {
        true
    }

    async fn reread(&self, split: &str, letters: &[DeadLetter]) -> Result<Vec<Result<T, Cause>>> {
        let (location, encoding) = (self.location.of_split(split), self.settings.encoding);
        let may_be_gone = self.is_pooled();
        let head = unblock(move || {
            if may_be_gone && !location.path().exists() {
                return Ok(None);
            }
            open_text(&location, encoding, true)?.head().map(Some).map_err(|error| location.read_error(error))
        });
        let (head, scanner) = (head.await?, Scanner::new(split, self.settings.clone(), Tail::Whole));
        match scanner.reread(head.as_deref().unwrap_or_default(), letters) {
            // The letters of the pattern's other files can still be replayed.
            Err(_) if head.is_none() => {
                let cause =
                    format!("{split} is gone, and its header with it; put the file back to replay this row");
                Ok(letters.iter().map(|_| Err(cause.as_str().into())).collect())
            }
            records => records,
        }
    }

    fn is_local(&self) -> bool {
        true
    }
}

fn open_pass<T>(
    location: &Location,
    settings: &Settings<T>,
    split: &Split<FilePosition>,
    is_matched: bool,
) -> Result<Pass<T>> {
    let text = open_text(location, settings.encoding, split.extent != Extent::All)?;
    let from = split.position.as_ref().map(|position| position.text).unwrap_or_default();
    let tail = if split.extent == Extent::CatchUp { Tail::ForTheNextRun } else { Tail::Whole };
    Pass::start(location, &text, &from, settings, tail, is_matched)?.ok_or_else(|| {
        Error::failed(format!(
            "{} was replaced, edited or cut short since the job read it up to line {}; put the old file back, or \
             start the job again with --reset",
            location.name(),
            from.lines
        ))
    })
}

fn open_text(location: &Location, encoding: Encoding, is_bounded: bool) -> Result<TextFile> {
    TextFile::new(Arc::new(open_file(location)?), is_gzip(&location.written), encoding, is_bounded)
        .map_err(|error| location.read_error(error))
}

fn open_file(location: &Location) -> Result<File> {
    let path = location.path();
    match other_than_file(&path) {
        Some(what) => Err(location.read_error(format_args!(
            "it is {what}, not a file; name a file, or pipe the text into a `stdin` source"
        ))),
        None => File::open(path).map_err(|error| location.read_error(error)),
    }
}

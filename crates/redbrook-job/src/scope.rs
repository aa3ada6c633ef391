//! What the parts of one job file share while it is checked.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use redbrook_connectors::file;
use redbrook_sql::problem::Problem;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::folders::Folders;
use crate::yaml::Spanned;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
}

pub(crate) struct Scope {
    /// Where the job file's relative paths start.
    pub(crate) folder: PathBuf,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) job: String,
    #[cfg(any(feature = "mysql", feature = "postgres"))]
    pub(crate) change_sources: Vec<redbrook_connectors::database::Changes>,
    /// For a submitted job, where its files must lie.
    pub(crate) allowed: Option<Folders>,
    files: Vec<(PathBuf, Access)>,
    ids: HashSet<String>,
}

impl Scope {
    pub(crate) fn new(job: &str, job_file: &Path) -> Self {
        let folder = job_file.parent().unwrap_or(Path::new("")).into();
        Self {
            folder,
            job: job.into(),
            #[cfg(any(feature = "mysql", feature = "postgres"))]
            change_sources: Vec::new(),
            allowed: None,
            files: vec![(identity(job_file), Access::Read)],
            ids: HashSet::new(),
        }
    }

    /// A sink replaces its file, so nothing else may use that file.
    pub(crate) fn claim_file(&mut self, path: &Spanned<String>, access: Access) -> Result<(), Problem> {
        if path.is_empty() {
            return Err(path.problem("the path is empty"));
        }
        self.allowed.iter().try_for_each(|allowed| path.check(|path| allowed.check(&self.folder, path)))?;
        let file = identity(&self.folder.join(&**path));
        let clash = self.files.iter().find(|(other, used)| match (access, used) {
            (Access::Read, Access::Read) => false,
            (Access::Read, Access::Write) => file::matches(&file, other),
            (Access::Write, Access::Read) => file::matches(other, &file),
            (Access::Write, Access::Write) => *other == file,
        });
        if let Some((_, used)) = clash {
            let other_use =
                if [access, *used].contains(&Access::Read) { "reads" } else { "writes elsewhere" };
            let cause = format!("the job would overwrite `{}`, which it also {other_use}", **path);
            return Err(path.problem(cause).help("give the sink a file of its own"));
        }
        self.files.push((file, access));
        Ok(())
    }

    /// An id that is made of a description, and so stays the same when other steps come and go.
    pub(crate) fn claim_id_for(&mut self, description: &str) -> String {
        let id = |seed| format!("{:08x}", xxh3_64_with_seed(description.as_bytes(), seed) as u32);
        (0..).map(id).find(|id| self.ids.insert(id.clone())).unwrap_or_default()
    }

    pub(crate) fn claim_id(&mut self, id: &Spanned<String>) -> Result<(), Problem> {
        check_name("step's id", id)?;
        if self.ids.insert((**id).clone()) {
            return Ok(());
        }
        Err(id
            .problem(format!("two steps have the id `{}`", **id))
            .help("an id names one step's state; rename one"))
    }
}

/// Names become parts of keys in the store.
pub(crate) fn check_name(what: &str, name: &Spanned<String>) -> Result<(), Problem> {
    if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
        return Ok(());
    }
    Err(name
        .problem(format!("`{}` cannot be a {what}", **name))
        .help("use letters, digits, `.`, `_` and `-`"))
}

/// One spelling for all paths to a file, which need not exist yet.
pub fn identity(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    let mut resolved = PathBuf::from(".").canonicalize().unwrap_or_default();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(resolved.pop()),
            part => resolved.push(part),
        }
        // A link may lead to a file that is yet to be made.
        for _ in 0..MOST_LINKS {
            let Ok(target) = resolved.read_link() else { break };
            resolved = resolved.parent().unwrap_or(&resolved).join(target);
            let folder = resolved.parent().and_then(|folder| folder.canonicalize().ok());
            resolved =
                folder.zip(resolved.file_name()).map(|(folder, name)| folder.join(name)).unwrap_or(resolved);
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    resolved
}

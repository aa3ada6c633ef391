//! Keeps a submitted job to the folders that its worker allows.

use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode_str;
use redbrook_sql::problem::Problem;

use crate::scope::identity;

/// The options of URLs and connectors that name a file.
const FILE_OPTIONS: [&str; 9] =
    ["tls_ca", "tls_cert", "tls_key", "sslrootcert", "sslcert", "sslkey", "ssl-ca", "ssl-cert", "ssl-key"];
/// The endings of librdkafka's properties that name a file, and of those that load or run a program.
const FILE_ENDINGS: [&str; 3] = [".location", ".keytab", ".file"];
const PROGRAM_ENDINGS: [&str; 4] = [".library.paths", ".engine.location", ".providers", ".cmd"];

/// The folders in which a job's files must lie.
#[derive(Clone)]
pub struct Folders(pub Vec<PathBuf>);

impl Folders {
    /// `written` is a path or a pattern, which starts from `base`.
    pub(crate) fn check(&self, base: &Path, written: &str) -> Result<(), Problem> {
        // With a wildcard before it, where `..` leads cannot be told from the text. `.*` matches `..` too.
        let may_climb = |part: Component<'_>| {
            let name = part.as_os_str().to_string_lossy();
            part == Component::ParentDir || (name.starts_with('.') && name.contains(['*', '?', '[']))
        };
        if Path::new(written).components().any(may_climb) {
            return Err(
                Problem::new("a submitted job's paths cannot lead upwards").help("write the whole path")
            );
        }
        let file = identity(&base.join(written));
        // Only a link into a folder that is yet to be made leaves a `..` unresolved.
        let is_plain = file.components().all(|part| part != Component::ParentDir);
        if is_plain && self.0.iter().any(|folder| file.starts_with(identity(folder))) {
            return Ok(());
        }
        let problem = Problem::new(format!("`{written}` is outside the folders that this worker allows"));
        Err(problem.help("start the worker with --allow-folder and that folder"))
    }

    fn check_file(&self, base: &Path, name: &str, value: &str) -> Result<(), Problem> {
        let has_ending = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        if has_ending(&PROGRAM_ENDINGS) {
            return Err(Problem::new(format!("a submitted job cannot set `{name}`, which runs a program")));
        }
        if (FILE_OPTIONS.contains(&name) || has_ending(&FILE_ENDINGS)) && !matches!(value, "system" | "probe")
        {
            return self.check(base, value);
        }
        Ok(())
    }

    /// Checks one setting of a connection, for the files that it names. Only `tls_ca` starts from the job's folder.
    pub(crate) fn check_setting(&self, base: &Path, name: &str, value: &str) -> Result<(), Problem> {
        self.check_file(if name == "tls_ca" { base } else { Path::new("") }, name, value)?;
        let query = value.split_once('?').filter(|_| name == "url").map_or("", |(_, query)| query);
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        let mut options = query.split('&').filter_map(|option| option.split_once('='));
        options.try_for_each(|(name, value)| self.check_file(Path::new(""), &decoded(name), &decoded(value)))
    }
}

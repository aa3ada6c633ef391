//! A query as a job file.

use std::path::Path;

use redbrook_core::{Error, Result};

use super::Query;
use super::tables::{Origin, Setting};
use crate::JobFile;
use crate::scaffold::{as_seen_from, name_setting};
use crate::yaml::{Node, block, key};

impl Query {
    /// The text of a job file that is to be saved at `job`, and runs this query. Its streams are on the server at `url`,
    /// or else on the store's.
    #[doc(hidden)]
    pub async fn into_job_file(mut self, job: &Path, follows: bool, url: Option<&str>) -> Result<String> {
        let (tables, reads_job) = self.find_tables().await?;
        let (mut sources, views) = match self.job_file.as_ref().filter(|_| reads_job) {
            Some(file) => sources_and_views(file, job)?,
            None => Default::default(),
        };
        for table in &tables {
            if matches!(table.origin, Origin::Records(_)) {
                return Err(Error::invalid(format!(
                    "the table {} is in memory, where no job can read it",
                    table.name
                )));
            }
            let lines = table.describe(Setting { follows, job, url })?;
            sources += &format!("  {}:\n    {}\n", key(&table.name), lines.join("\n    "));
        }
        self.bind(tables, follows)?;
        if sources.is_empty() {
            return Err(Error::invalid("the query reads no table, and a job needs one"));
        }
        let section =
            |name, text: &str| if text.is_empty() { String::new() } else { format!("{name}:\n{text}") };
        Ok(format!(
            "{}\n{}{}sql: {}\nsinks:\n  - stdout: {{}}\n",
            name_setting(&job.file_stem().unwrap_or_default().to_string_lossy()),
            section("sources", &sources),
            section("views", &views),
            block(&self.sql)
        ))
    }
}

/// Those of `file`, for a file at `job`. Variables stay as they are written, so that no secret is copied.
fn sources_and_views(file: &JobFile, job: &Path) -> Result<(String, String)> {
    let tree = Node::parse_as_written(file.text()).map_err(Error::invalid)?;
    let moved = |connector: &str, name: &str, path: &str| {
        let is_path =
            matches!((connector, name), ("file", "path") | ("http", "tls_ca")) && !path.starts_with("${");
        as_seen_from(job, &file.path().with_file_name("").join(path)).ok().filter(|_| is_path)
    };
    Ok((tree.entries_as_written("sources", &moved), tree.entries_as_written("views", &moved)))
}

//! What a worker gives the jobs that it runs, and how it builds one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use redbrook_core::{Error, Mask, Result};
use redbrook_flow::{Items, Job, MemoryBudget};
use redbrook_job::submitted::{Folders, SECRET, identity};
use redbrook_job::{Context, JobFile};
use wildmatch::WildMatch;

use crate::{Definition, Secrets, Version};

pub(crate) type Program = Box<dyn Fn(Job) -> Result<Job> + Send + Sync>;

pub(crate) struct Host {
    pub name: String,
    pub lease: Duration,
    pub memory: MemoryBudget,
    pub context: Context,
    /// Where relative paths start.
    pub folder: PathBuf,
    pub allowed_folders: Vec<PathBuf>,
    pub allowed_variables: Vec<WildMatch>,
    pub secrets: Secrets,
    pub programs: BTreeMap<String, Program>,
    pub mask: Mask,
}

impl Host {
    pub(crate) fn check(&self) -> Result<()> {
        // The engine has the rules for a lease and a budget.
        let trial = Job::new("trial").lease(self.lease).memory(self.memory.clone());
        trial.read(Items::new([()])).discard();
        trial.check()?;
        let secrets = self.secrets.own_folder();
        if let Some(missing) = self.allowed_folders.iter().chain(secrets).find(|folder| !folder.is_dir()) {
            return Err(Error::invalid(format!(
                "there is no folder {}; make it, or name another",
                missing.display()
            )));
        }
        let holds_secrets =
            |folder: &&PathBuf| secrets.is_some_and(|it| identity(it).starts_with(identity(folder)));
        match self.allowed_folders.iter().find(holds_secrets) {
            Some(folder) => Err(Error::invalid(format!(
                "the secrets lie in {}, whose files jobs may read; move them, or allow other folders",
                identity(folder).display()
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn can_build(&self, version: &Version) -> bool {
        !matches!(&version.definition, Definition::Program(name) if !self.programs.contains_key(name))
    }

    pub(crate) async fn build(&self, name: &str, version: &Version) -> Result<Job> {
        let job = match &version.definition {
            Definition::File(text) => {
                self.read(text, &self.folder.join(format!("{name}.yaml"))).await?.build(&self.context)?
            }
            Definition::Program(program) => {
                let missing = || Error::invalid(format!("this worker has no program {program}"));
                self.programs.get(program).ok_or_else(missing)?(Job::new(name))?
            }
        };
        if job.name() != name {
            return Err(Error::invalid(format!(
                "the program made job {}; it must return the one it is given",
                job.name()
            )));
        }
        let job = version.partitions.into_iter().fold(job, Job::partitions).memory(self.memory.clone());
        Ok(job.revision(version.number).lease(self.lease).host(&self.name).mask(self.mask.clone()))
    }

    async fn read(&self, text: &str, path: &Path) -> Result<JobFile> {
        let mut values = BTreeMap::new();
        for name in JobFile::survey(text, path)?.variables {
            let value = match name.strip_prefix(SECRET) {
                Some(secret) => self
                    .secrets
                    .get(secret)
                    .await
                    .map_err(|error| error.at(format!("the secret `{secret}`")))?,
                None => self.variable(&name)?,
            };
            values.extend(value.map(|value| (name, value)));
        }
        let allowed = Some(Folders(self.allowed_folders.clone()));
        Ok(JobFile::parse_within(text, path, &|name| values.get(name).cloned(), allowed, self.mask.clone())?)
    }

    /// Redbrook's own variables hold its keys and secrets, so no pattern allows them.
    fn variable(&self, name: &str) -> Result<Option<String>> {
        let is_allowed = self.allowed_variables.iter().any(|it| it.matches(name));
        match std::env::var(name).ok() {
            Some(_) if name.starts_with("REDBROOK_") => Err(Error::invalid(format!(
                "a worker does not let jobs read its own variable {name}; write a secret as ${{secret.NAME}}"
            ))),
            Some(_) if !is_allowed => Err(Error::invalid(format!(
                "this worker does not let jobs read the variable {name}; start it with --allow-env {name}, or use a secret"
            ))),
            value => Ok(value),
        }
    }
}

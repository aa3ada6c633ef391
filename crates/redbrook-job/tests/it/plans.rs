//! The plan of each job file in `tests/plans`, against the text beside it. `REDBROOK_UPDATE_PLANS=1` writes those anew.

use std::fs;
use std::path::Path;

use redbrook_job::{Context, JobFile};

/// The stages show the ids of the operators, which name stored state. A rewrite may only leave some out.
fn describe(job: &Path) -> String {
    let file = JobFile::load(job).unwrap();
    let stages = file.build(&Context::new()).unwrap().check().unwrap().stages;
    let stages: String = stages.iter().map(|stage| format!("  {}\n", stage.steps.join(", "))).collect();
    format!("As written\n{}\nRewritten\n{}\nStages\n{stages}", file.explain_as_written(), file.explain())
}

#[test]
fn plans_are_those_beside_their_jobs() {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/plans")).unwrap();
    let jobs: Vec<_> = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|it| it == "yaml"))
        .collect();
    assert!(!jobs.is_empty());
    for job in jobs {
        let (found, expected) = (describe(&job), job.with_extension("plan"));
        if std::env::var_os("REDBROOK_UPDATE_PLANS").is_some() {
            fs::write(&expected, &found).unwrap();
        }
        assert!(
            fs::read_to_string(&expected).is_ok_and(|expected| expected == found),
            "{} is not the plan below; run with REDBROOK_UPDATE_PLANS=1, and review the diff\n\n{found}",
            expected.display()
        );
    }
}

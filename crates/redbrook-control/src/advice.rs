//! The engine and the connectors word their fixes for `redbrook run`. A submitted job has commands in place of its flags.

/// `cause`, with fixes that work for a job that workers run.
pub(crate) fn for_submitted(job: &str, cause: &str) -> String {
    let anew = format!("`redbrook job delete {job}` and a new `job submit`");
    // An upgrade also takes over a job that `run` has left, which cannot be paused.
    let drain = format!("`redbrook job pause {job}` and wait, or `run --catch-up` if it is not submitted");
    let fixes = [
        ("--upgrade", "`redbrook job upgrade FILE`".to_owned()),
        (
            "run the old version with --catch-up first",
            format!("let the old version deal with them first ({drain})"),
        ),
        ("--reset", anew.clone()),
        ("reset the job", format!("start over with {anew}")),
        ("Reset the job", format!("Start over with {anew}")),
    ];
    fixes.iter().fold(cause.to_owned(), |cause, (of_run, own)| cause.replace(of_run, own))
}

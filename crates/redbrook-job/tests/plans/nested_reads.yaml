# Reads of a nested record are followed through a stage's list, an `explode` and a second nesting.
name: nested_reads
source:
  file: {path: logins.jsonl}
  time: {field: at}
steps:
  - lookup:
      as: account
      match: {user: id}
      table:
        source:
          file: {path: accounts.csv}
          fields: {age: int}
  - match:
      by: [user]
      within: 10m
      pattern:
        - {name: failures, where: not ok and device != match_previous.device, times: 3}
        - {name: success, where: "ok and ip != failures[1].ip"}
  - explode: failures
  - select: [user, failures.agent, success.account.country]
sinks:
  - stdout: {}

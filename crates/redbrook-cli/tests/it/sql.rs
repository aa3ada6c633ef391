//! `redbrook sql`.

use std::process::Command;

use redbrook_testkit::Server;
use serde_json::json;

use crate::support::{Desk, Ended, Running};

const SALES: &str =
    "shop,amount,at\nb,10,2024-05-01T10:00:00Z\na,9,2024-05-01T12:00:00Z\nb,NA,2024-05-01T09:00:00Z\n";

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("sales.csv", SALES);
    desk
}

fn command(desk: &Desk, flags: &str, sql: &str) -> Command {
    let mut command = desk.command(&format!("sql {flags}"));
    command.arg(sql);
    command
}

fn sql(desk: &Desk, flags: &str, sql: &str) -> Ended {
    Running::start(&mut command(desk, flags, sql), None).finish()
}

#[test]
fn final_rows_come_in_order_in_each_format_and_no_record_is_late() {
    let query = "select shop, date_trunc('day', at) as day, count(*) as n, sum(amount) as total from 'sales.csv' \
                 group by 1, 2 order by total desc";
    let (desk, day) = (desk(), "2024-05-01T00:00:00Z");
    let ended = sql(&desk, "", query).exited(0);
    let expected = [
        json!({"shop": "b", "day": day, "n": 2, "total": 10}),
        json!({"shop": "a", "day": day, "n": 1, "total": 9}),
    ];
    assert_eq!((ended.rows(), &*ended.stderr), (expected.into(), ""));
    let csv = sql(&desk, "--format csv", query).exited(0).stdout;
    assert_eq!(csv, format!("shop,day,n,total\nb,{day},2,10\na,{day},1,9\n"));
    assert_eq!(
        sql(&desk, "--format csv", "select shop from 'sales.csv' where false").exited(0).stdout,
        "shop\n"
    );
    let table =
        sql(&desk, "--format table", "select shop, amount from 'sales.csv' order by 2").exited(0).stdout;
    assert_eq!(
        table,
        "┌──────┬────────┐\n│ shop ┆ amount │\n╞══════╪════════╡\n│ a    ┆      9 │\n│ b    ┆     10 │\n\
         │ b    ┆ NULL   │\n└──────┴────────┘\n3 rows\n"
    );
}

#[test]
fn a_pattern_of_json_files_has_the_columns_of_all_its_rows() {
    let desk = Desk::new();
    desk.write("1.jsonl", "{\"n\":2,\"note\":\"=1+1\"}\n");
    desk.write("2.jsonl", "{\"n\":1,\"tags\":[1]}\n");
    let csv = sql(&desk, "--format csv", "select * from '*.jsonl' order by n").exited(0).stdout;
    assert_eq!(csv, "n,tags,note\n1,[1],\n2,,'=1+1\n");
}

#[test]
fn a_later_value_of_another_type_is_reported() {
    let desk = Desk::new();
    desk.write("in.csv", &format!("n\n{}1.5\n", "1\n".repeat(1_000)));
    let ended =
        sql(&desk, "", "select sum(n) as n from 'in.csv'").exited(3).said(&["in.csv:1002", "1 rejected"]);
    assert_eq!(ended.rows(), [json!({"n": 1_000})]);
}

#[test]
fn mistakes_are_shown_in_the_query_and_a_closed_pipe_ends_it_in_silence() {
    let desk = desk();
    sql(&desk, "", "select amont from 'sales.csv'").exited(2).said(&[
        "query:1:8",
        "select amont",
        "`amount`",
    ]);
    sql(&desk, "", "select * from sales.csv").exited(2).said(&["'sales.csv'"]);
    sql(&desk, "", "select * from orders").exited(2).said(&["unknown table `orders`", "--store"]);
    sql(&desk, "", "select * from 'gone.csv'").exited(1).said(&["gone.csv"]);
    let (_, closed) = std::io::pipe().unwrap();
    let ended =
        Running::start(&mut command(&desk, "--follow", "select * from 'sales.csv'"), Some(closed.into()));
    assert_eq!(ended.finish().exited(141).stderr, "");
}

#[test]
fn standard_input_runs_each_statement_as_it_ends_until_one_fails() {
    let desk = desk();
    let mut running = desk.start("sql");
    running.send("-- it's; the first\nselect ';' as \"a;\" /* ; */\nfrom 'sales.csv' limit 1;;\n");
    running.wait_for("the first result", |running| running.stdout() == "{\"a;\":\";\"}\n");
    running.send("select count(*) as n from 'sales.csv'; select nothing; select 1 as never");
    assert_eq!(running.finish().exited(2).rows(), [json!({"a;": ";"}), json!({"n": 3})]);
}

#[test]
fn a_followed_stream_gives_change_events_until_a_signal() {
    let (desk, server) = (Desk::new(), Server::start());
    let order = || server.query::<String>(&["XADD", "orders", "*", "data", r#"{"shop": "a"}"#]);
    order();
    let (store, query) =
        (format!("--store {}", server.url()), "select shop, count(*) as n from orders group by 1");
    assert_eq!(sql(&desk, &store, query).exited(0).rows(), [json!({"shop": "a", "n": 1})]);

    let mut running = Running::start(&mut command(&desk, &format!("{store} --follow"), query), None);
    for n in [1, 2] {
        let event = format!(r#""after":{{"shop":"a","n":{n}}}"#);
        running.wait_for("the count", |running| running.stdout().contains(&event));
        order();
    }
    running.signal("INT");
    assert_eq!(running.wait().exited(0).rows()[1]["before"], json!({"shop": "a", "n": 1}));
    assert_eq!(server.query::<Vec<String>>(&["KEYS", "*"]), ["orders"]);
    assert!(server.query::<Vec<Vec<String>>>(&["XINFO", "GROUPS", "orders"]).is_empty());
}

#[test]
fn a_saved_query_runs_from_another_folder_holds_no_variables_value_and_replaces_nothing() {
    let desk = desk();
    desk.write("shops.jsonl", "{\"id\":\"a\",\"city\":\"Oslo\"}\n");
    desk.write(
        "job.yaml",
        "name: j\nsources:\n  all: {file: {path: shops.jsonl}}\nviews:\n  shops: |\n    select id, city\n    from \"all\" \
         where city <> '${PATH}'\nsql: select * from shops\nsinks: [stdout: {}]\n",
    );
    std::fs::create_dir(desk.path("jobs")).unwrap();
    let query =
        "select city, amount + 1 as more, '${A}: #' as note\nfrom 'sales.csv' join shops on shop = id;";
    let rows = sql(&desk, "--job job.yaml", query).exited(0).rows();
    assert_eq!(rows, [json!({"city": "Oslo", "more": 10, "note": "${A}: #"})]);

    assert_eq!(sql(&desk, "--job job.yaml --save jobs/more.yaml", query).exited(0).stdout, "");
    assert_eq!(desk.run("run jobs/more.yaml").exited(0).rows(), rows);
    let saved = desk.read("jobs/more.yaml");
    assert!(saved.contains("'${PATH}'"), "{saved}");
    sql(&desk, "--save jobs/more.yaml", "select * from 'sales.csv'").exited(1).said(&["name a new file"]);
    assert_eq!(desk.read("jobs/more.yaml"), saved);
    sql(&desk, "--save wrong.yaml", "select amont from 'sales.csv'").exited(2);
    assert!(!desk.path("wrong.yaml").exists());
}

/// Runs a program on a terminal. Each further argument is text to wait for, a `|`, and keys to press then.
const TERMINAL: &str = r#"
import fcntl, json, os, pty, signal, struct, sys, termios
signal.alarm(60)
child, terminal = pty.fork()
if child == 0:
    os.execv(sys.argv[1], ["redbrook"] + json.loads(sys.argv[2]))
fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
def read():
    try:
        shown = os.read(terminal, 1)
    except OSError:
        shown = b""
    os.write(1, shown)
    return shown
for step in sys.argv[3:]:
    awaited, keys = step.encode().split(b"|")
    shown = b""
    while not shown.endswith(awaited):
        shown += read() or sys.exit(f"it ended before {awaited}")
    os.write(terminal, keys)
while read():
    pass
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"#;

fn on_a_terminal(desk: &Desk, arguments: &[&str], steps: &[&str]) -> Running {
    let mut python = redbrook_testkit::python();
    python.args(["-c", TERMINAL, env!("CARGO_BIN_EXE_redbrook"), &json!(arguments).to_string()]).args(steps);
    Running::start(python.current_dir(desk.path("")).env("HOME", desk.path("")).env("TERM", "xterm"), None)
}

#[test]
fn no_text_steers_a_terminal_in_any_format() {
    let desk = Desk::new();
    desk.write("in.jsonl", &format!("{}\n", json!({"a\u{1b}[2J": "\u{1b}]0;title\u{7}\u{9b}2J"})));
    for format in ["table", "jsonl", "csv"] {
        let arguments = ["sql", "--format", format, "select * from 'in.jsonl'"];
        let shown = on_a_terminal(&desk, &arguments, &[]).finish().exited(0).stdout;
        assert!(shown.contains("title") && !shown.contains(['\u{1b}', '\u{7}', '\u{9b}']), "{shown:?}");
    }
}

#[test]
fn the_prompt_outlives_a_mistake_and_a_stopped_query_and_keeps_its_history() {
    let desk = desk();
    let steps = [
        "redbrook> |select amont\r",
        "...> |from 'sales.csv';\r",
        "did you mean|",
        "redbrook> |select count(*) * 111 as n from 'sales.csv';\r",
        "│ 333 │|\u{3}",
        "stopped|",
        "redbrook> |\u{4}",
    ];
    on_a_terminal(&desk, &["sql", "--follow"], &steps).finish().exited(0);
    let recalled = ["redbrook> |\u{1b}[A\r", "│ 333 │|", "redbrook> |quit\r"];
    on_a_terminal(&desk, &["sql"], &recalled).finish().exited(0);
}

use std::collections::BTreeMap;

use super::Fixture;

#[test]
fn services_hold_what_they_held() {
    let fixture = Fixture::of("services", "redis");
    for (command, printed) in fixture.json::<BTreeMap<String, String>>("expected.json") {
        assert_eq!(fixture.run(&command).exited(0).stdout, printed, "{command}");
    }
    fixture.run("dedupe mark exact seen").exited(4);
    fixture.run("dedupe mark exact unseen").exited(0);
}

#[test]
fn a_group_gets_what_it_had_not_handled() {
    let fixture = Fixture::of("services", "redis");
    let group = format!("--group g --broker {}", fixture.store);
    let dead = fixture.run(&format!("queue dlq list parcels --json {group}")).exited(0).rows();
    assert_eq!(dead.len(), 1);
    assert_eq!(dead[0]["payload"], r#"{"to": "t1", "n": 5}"#);

    for topic in ["parcels --order key", "later"] {
        let mut command = fixture.desk.command(&format!("queue consume {topic} --until-empty {group}"));
        command.args(["--exec", r#"echo "$(cat)" >> handled"#]);
        fixture.start_as(command).finish().exited(0);
    }
    let handled = fixture.desk.read("handled");
    let mut handled = Vec::from_iter(handled.lines());
    handled.sort_unstable();
    assert_eq!(handled, ["delayed", "unread", r#"{"to": "t1", "n": 1}"#]);
}

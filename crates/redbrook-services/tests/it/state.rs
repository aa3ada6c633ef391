use std::time::Duration;

use redbrook_client::Command;
use redbrook_core::ErrorKind::{Damaged, Invalid};
use redbrook_services::Services;
use redbrook_services::state::{Snapshot, State};
use redbrook_testkit::eventually;

use crate::support::{Place, assert_error, everywhere};

const HOUR: Duration = Duration::from_secs(3_600);

everywhere!(each_kind_is_the_servers_own, eight_clients_lose_no_update, state_expires, snapshots_restore);

async fn each_kind_is_the_servers_own(place: &Place) {
    let services = place.services().await;
    let raw = async |command: Command| services.client().call::<Vec<String>>(command).await.unwrap();

    let value = services.value::<(String, u8)>("x").ttl(HOUR);
    assert_eq!(value.get().await.unwrap(), None);
    value.set(&("a".into(), 1)).await.unwrap();
    assert_eq!(raw(Command::new("MGET").key(value.key())).await, [r#"["a",1]"#]);
    assert_error(services.value::<u8>("x").get().await, Damaged, &["value \"x\"", "u8"]);
    assert_eq!((value.take().await.unwrap(), value.is_empty().await.unwrap()), (Some(("a".into(), 1)), true));

    let map = services.map::<u32, bool>("x").ttl(HOUR);
    assert!(map.insert(&7, &false).await.unwrap() && !map.insert(&7, &true).await.unwrap());
    assert_eq!(raw(Command::new("HKEYS").key(map.key())).await, ["7"]);
    assert_eq!((map.entries().await.unwrap(), map.len().await.unwrap()), (vec![(7, true)], 1));
    assert!(map.remove(&7).await.unwrap() && map.get(&7).await.unwrap().is_none());

    let list = services.list::<u8>("x").ttl(HOUR);
    assert_eq!(list.pop_front().await.unwrap(), None);
    for item in 1..=5 {
        list.push_back(&item).await.unwrap();
    }
    assert_eq!(list.push_front(&0).await.unwrap(), 6);
    assert_eq!((list.range(1..3).await.unwrap(), list.range(..0).await.unwrap()), (vec![1, 2], vec![]));
    assert_eq!((list.pop_front().await.unwrap(), list.pop_back().await.unwrap()), (Some(0), Some(5)));
    list.truncate(2).await.unwrap();
    assert_eq!(list.range(..).await.unwrap(), [1, 2]);
    list.truncate(0).await.unwrap();
    assert_eq!(list.len().await.unwrap(), 0);

    let set = services.set::<String>("x");
    assert!(
        set.insert("a").await.unwrap() && !set.insert("a").await.unwrap() && set.insert("").await.unwrap()
    );
    assert!(set.remove("").await.unwrap() && set.contains("a").await.unwrap());
    assert_eq!((set.members().await.unwrap(), set.len().await.unwrap()), (vec!["a".into()], 1));
    assert_error(services.set::<u8>("x").members().await, Damaged, &["set \"x\"", "u8"]);
    assert!(set.clear().await.unwrap() && place.keys().await.is_empty());
}

async fn eight_clients_lose_no_update(place: &Place) {
    let add = async |_, services: Services| {
        let (value, map) = (services.value::<u32>("n"), services.map::<String, u32>("n"));
        for _ in 0..15 {
            value.update(|count| count.unwrap_or(0) + 1).await.unwrap();
            map.update("", |count| count.unwrap_or(0) + 1).await.unwrap();
        }
    };
    place.eight_clients(add).await;
    let services = place.services().await;
    assert_eq!(services.value("n").get().await.unwrap(), Some(120));
    assert_eq!(services.map::<String, _>("n").get("").await.unwrap(), Some(120));
}

async fn state_expires(place: &Place) {
    let value = place.services().await.value::<u8>("v");
    value.set(&1).await.unwrap();
    assert_eq!(value.time_left().await.unwrap(), None);
    value.clone().ttl(HOUR).update(|_| 2).await.unwrap();
    value.set(&3).await.unwrap();
    value.update(|_| 4).await.unwrap();
    assert!(value.time_left().await.unwrap().unwrap() > HOUR / 2);
    assert_error(value.clone().ttl(Duration::ZERO).set(&5).await, Invalid, &["time to live is 0ns"]);
    value.clone().ttl(Duration::from_millis(50)).set(&6).await.unwrap();
    eventually("it to expire", async || value.get().await.unwrap().is_none()).await;
}

/// Restores over what is there, by way of JSON, and compares.
async fn copy<Kind>(from: &State<Kind>, to: &State<Kind>) {
    let content = |snapshot| serde_json::to_value::<Snapshot>(snapshot).unwrap()["content"].take();
    let snapshot = from.snapshot().await.unwrap();
    to.restore(&serde_json::from_str(&serde_json::to_string(&snapshot).unwrap()).unwrap()).await.unwrap();
    assert_eq!(content(to.snapshot().await.unwrap()), content(snapshot));
    assert_eq!(to.time_left().await.unwrap().is_some(), from.time_left().await.unwrap().is_some());
}

async fn snapshots_restore(place: &Place) {
    let services = place.services().await;
    let [values, maps, lists, sets] = [["a", "b", "none"]; 4];
    let values = values.map(|name| services.value::<usize>(name));
    let maps = maps.map(|name| services.map::<usize, usize>(name).ttl(HOUR));
    let lists = lists.map(|name| services.list::<usize>(name));
    let sets = sets.map(|name| services.set::<usize>(name));
    for item in 0..9 {
        values[item % 2].set(&item).await.unwrap();
        maps[item % 2].insert(&item, &item).await.unwrap();
        lists[item % 2].clone().ttl(HOUR).push_front(&item).await.unwrap();
        sets[item % 2].insert(&item).await.unwrap();
    }
    for (from, to) in [(0, 1), (2, 0)] {
        copy(&values[from], &values[to]).await;
        copy(&maps[from], &maps[to]).await;
        copy(&lists[from], &lists[to]).await;
        copy(&sets[from], &sets[to]).await;
    }
    assert_eq!((values[1].get().await.unwrap(), maps[1].get(&4).await.unwrap()), (Some(8), Some(4)));
    assert_eq!((lists[1].range(..).await.unwrap(), sets[1].len().await.unwrap()), (vec![8, 6, 4, 2, 0], 5));
    assert!(lists[0].is_empty().await.unwrap());
    assert_error(
        sets[1].restore(&lists[1].snapshot().await.unwrap()).await,
        Invalid,
        &["set \"b\"", "of a list"],
    );
}

use redbrook_client::{
    Client, Command, Deployment, ErrorKind, Event, Health, NodeEvent, Outcome, Problem, Role, key_slot,
};
use redbrook_testkit::{Cluster, Server};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn one_replica_leads_to_the_whole_cluster_and_keys_go_straight_home() {
    let cluster = Cluster::start();
    let (client, watch) = start(config(&cluster.node(4).url())).await;
    assert_eq!(client.deployment(), Some(Deployment::Cluster));
    assert!(
        watch.seen.iter().any(|event| matches!(event, Event::SlotMapUpdated(map) if map.ranges().len() == 3))
    );
    let nodes = client.nodes();
    assert_eq!(nodes.len(), 6);
    for index in 0..6 {
        let node = nodes.iter().find(|node| node.address == address(cluster.node(index))).unwrap();
        let role = if index < 3 { Role::Primary } else { Role::Replica };
        assert_eq!((node.id.as_deref(), node.role), (Some(cluster.id(index)), role));
        assert_eq!(
            client.call(command("CLUSTER MYID").on_node(node.address.clone())).await,
            Ok(node.id.clone())
        );
    }

    let odd_keys = ["", "{", "{}", "{}{a}", "{{a}}", "a{b}{c}", "}a{", "é{ü}"].map(String::from);
    for key in odd_keys.into_iter().chain((0..92).map(|number| format!("key{number}"))) {
        assert_eq!(key_slot(&key), cluster.slot_of(&key), "{key}");
        assert_eq!(client.call(incr(&key)).await, Ok(1));
    }
    assert!(cluster.running().all(|node| statistic(node, "errorstat_MOVED:count=") == 0));
    let sizes = client.call_primaries::<u32>(command("DBSIZE")).await.unwrap();
    assert_eq!((sizes.len(), sizes.into_iter().map(|(_, size)| size.unwrap()).sum()), (3, 100));

    assert_eq!(client.pipeline([incr("{u}a"), incr("{u}b"), command("ECHO 7")]).await, Ok((1, 1, 7)));
    let crossed = client.pipeline::<()>([incr("a"), incr("b")]).await;
    assert_says(&assert_fails(crossed, ErrorKind::InvalidCommand, Outcome::NotSent), "hash tag");
    for key in ["a", "b", "c"] {
        assert_eq!(
            client.call(Command::new("INCR").arg(key)).await,
            Ok(1),
            "a key not marked as one is redirected"
        );
    }
    let elsewhere = incr(&cluster.key_on(0, "k")).on_node(address(cluster.node(1)));
    assert_eq!(client.call::<()>(elsewhere).await.unwrap_err().code(), Some("MOVED"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_is_added_and_removed() {
    let mut cluster = Server::builder().start_cluster(3, 0);
    let mut config = config(&cluster.node(0).url());
    config.timeouts.close_delay = SHORT * 2;
    let (client, mut watch) = start(config).await;
    let (key, fresh) = (cluster.key_on(0, "k"), cluster.add_node(None));
    let (slot, newcomer) = (key_slot(&key), address(cluster.node(fresh)));

    let migration = cluster.begin_migration(slot, fresh);
    assert_eq!(client.call(incr(&key)).await, Ok(1), "ASK leads to a node that is in no slot map yet");
    watch.node(&newcomer, NodeEvent::Connected).await;
    migration.finish();
    assert_eq!(client.call(incr(&key)).await, Ok(2));
    watch.owner(slot, &newcomer).await;
    watch.health(Health::Ok).await;
    assert_eq!(client.nodes().len(), 4);

    cluster.node(fresh).query::<()>(&["CONFIG", "SET", "cluster-allow-replica-migration", "no"]);
    cluster.migrate_slot(slot, 1);
    client.refresh(Some(address(cluster.node(1)))).await.unwrap();
    assert_eq!(watch.node(&newcomer, NodeEvent::Deactivated).await.id.as_deref(), Some(cluster.id(fresh)));
    let refused = client.call::<()>(command("PING").on_node(newcomer.clone())).await;
    assert_fails(refused, ErrorKind::NodeRemoved, Outcome::NotSent);
    watch.node(&newcomer, NodeEvent::Stopped).await;
    cluster.remove_node(fresh);
    client.ready().await.unwrap();
    assert_eq!((client.call(incr(&key)).await, client.status().nodes.len()), (Ok(3), 3));
}

#[tokio::test(flavor = "multi_thread")]
async fn too_few_replicas_are_reported_until_one_joins() {
    let mut cluster = Server::builder().start_cluster(1, 0);
    let (client, mut watch) = launch(config(&format!("{}?min_replicas=1", cluster.url())));
    watch.health(Health::NotOk(vec![Problem::TooFewReplicas(address(cluster.node(0)))])).await;
    assert_eq!(client.call(incr("n")).await, Ok(1));
    cluster.add_node(Some(0));
    watch.health(Health::Ok).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn primaries_that_disagree_keep_the_health_pending() {
    let cluster = Server::builder().args(["--cluster-require-full-coverage", "no"]).start_cluster(3, 0);
    let (client, mut watch) = start(config(&cluster.url())).await;
    // Only the owner learns of this, since the others keep a slot until someone else claims it.
    cluster.node(0).query::<()>(&["CLUSTER", "DELSLOTS", "0"]);
    client.refresh(Some(address(cluster.node(0)))).await.unwrap();
    watch.health(Health::NotOk(vec![Problem::SlotsUncovered(1), Problem::Pending])).await;
    watch.owner(0, &address(cluster.node(0))).await;
    assert_eq!(client.status().health, Health::NotOk(vec![Problem::Pending]));
    assert_eq!(client.call(incr("n")).await, Ok(1));

    let mut hasty = config(&cluster.url());
    hasty.timeouts.connect = SHORT;
    assert_says(
        &assert_fails(Client::connect_with(hasty).await, ErrorKind::NotReady, Outcome::NotSent),
        "agree",
    );
    cluster.node(0).query::<()>(&["CLUSTER", "ADDSLOTS", "0"]);
    watch.health(Health::Ok).await;
}

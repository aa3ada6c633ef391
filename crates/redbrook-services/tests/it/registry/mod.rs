mod faults;
mod instances;
mod monitor;
#[cfg(feature = "probe")]
mod probe;
mod views;

use std::time::Duration;

use redbrook_services::Services;
use redbrook_services::registry::{Change, Changes, Instances, Registry, View};
use redbrook_testkit::eventually;

use crate::support::soon;

const OFTEN: Duration = Duration::from_millis(20);
const NEVER: Duration = Duration::from_secs(3600);

async fn registry_at(url: &str) -> Registry {
    Services::connect(url).await.unwrap().registry()
}

async fn add(registry: &Registry, id: &str) {
    registry.instance("orders", 80).id(id).register_permanent().await.unwrap();
}

async fn view_of(registry: &Registry, poll: Duration) -> View {
    registry.discover("orders").poll(poll).view().await.unwrap()
}

fn ids(instances: &Instances) -> Vec<&str> {
    instances.iter().map(|instance| instance.id.as_str()).collect()
}

async fn await_ids(view: &View, expected: &[&str]) {
    eventually(&format!("the view to hold {expected:?}"), async || ids(&view.all()) == expected).await;
}

async fn next(changes: &mut Changes) -> String {
    match soon(changes.next()).await.unwrap() {
        Change::Added(instance) => format!("added {}", instance.id),
        Change::Removed(instance) => format!("removed {}", instance.id),
        Change::Updated(instance) => format!("updated {}", instance.id),
        Change::Health(instance) => format!("{} is {}", instance.id, instance.health),
        other => panic!("{other:?}"),
    }
}

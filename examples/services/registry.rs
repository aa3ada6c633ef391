//! Registers three instances, balances calls over them, and follows one as it leaves.

use redbrook::services::Services;
use redbrook::services::registry::{Balancer, Change};

#[tokio::main]
async fn main() -> redbrook::Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "redis://localhost".into());
    let registry = Services::connect(&url).await?.prefix("example")?.registry();

    let instance = |id, port, version| registry.instance("orders", port).id(id).metadata("version", version);
    let large = instance("large", 8081, "10").weight(2).register().await?;
    let small = instance("small", 8082, "2").register().await?;
    let old = instance("old", 8083, "1").register().await?;

    let view = registry.discover("orders").filter("version >= 2".parse()?).view().await?;
    let balancer = Balancer::round_robin(view.clone());
    for _ in 0..3 {
        let pick = balancer.pick()?;
        println!("calling {} at {}", pick.id, pick.address());
        pick.succeeded();
    }

    let mut changes = view.changes();
    large.deregister().await?;
    while let Some(change) = changes.next().await {
        if let Change::Removed(instance) = change {
            println!("{} has left, so calls go to {}", instance.id, balancer.pick()?.id);
            break;
        }
    }

    small.deregister().await?;
    old.deregister().await
}

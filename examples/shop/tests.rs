use redbrook_testkit::{Server, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::*;

async fn ask(address: &str, request: &str, body: &str) -> String {
    let head =
        format!("{request} HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
    let (mut socket, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
    socket.read_to_string(&mut reply).await.unwrap();
    reply
}

/// The reply's status code.
async fn order(address: &str, id: u32, item: &str) -> String {
    let order = json!({ "id": id.to_string(), "customer": "c7", "item": item });
    ask(address, "POST /orders", &order.to_string()).await.split(' ').nth(1).unwrap().into()
}

#[tokio::test(flavor = "multi_thread")]
async fn two_instances_share_the_limit_the_work_and_the_config() {
    let server = Server::start();
    let yaml = include_str!("shop.yaml").replace("redis://localhost", &server.url()).replace(":8080", ":0");
    let settings = Settings::from_yaml(&format!("{yaml}shutdown: {{delay: 0s}}")).unwrap();
    let services =
        redbrook::services::Services::connect(&server.url()).await.unwrap().prefix("example").unwrap();
    let (stop, mut running) = (CancellationToken::new(), tokio::task::JoinSet::new());
    for _ in 0..2 {
        running.spawn(shop(settings.clone()).await.unwrap().run_until(stop.clone().cancelled_owned()));
    }
    let view = services.registry().discover("shop").view().await.unwrap();
    eventually("both to register", async || view.healthy().len() == 2).await;
    let [first, second] = [0, 1].map(|index| view.healthy()[index].address().to_string());

    for (address, id, item) in
        [(&first, 1, "tea"), (&second, 1, "tea"), (&first, 2, "tea"), (&second, 3, "jam"), (&first, 4, "jam")]
    {
        assert_eq!(order(address, id, item).await, "202");
    }
    assert_eq!(order(&second, 5, "tea").await, "429");
    eventually("the orders to be filled", async || {
        let overview = ask(&second, "GET /overview", "").await;
        [r#""jam":2"#, r#""tea":2"#, &first].iter().all(|part| overview.contains(part))
    })
    .await;
    services.config().set("open", "false").await.unwrap();
    eventually("the shop to close", async || order(&first, 6, "tea").await == "503").await;

    stop.cancel();
    running.join_all().await.into_iter().for_each(Result::unwrap);
    assert_eq!(services.map::<String, u64>("sold").get("tea").await.unwrap(), Some(2));
    assert!(services.registry().discover("shop").all().await.unwrap().is_empty());
    assert_eq!(services.election("report").leader().await.unwrap(), None);
}

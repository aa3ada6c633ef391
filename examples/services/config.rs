//! A typed setting follows its entry, and outlasts a bad version. A secret is stored encrypted.

use redbrook::services::Services;
use redbrook::services::config::{Draft, Keyring};

#[derive(serde::Deserialize)]
struct Pool {
    size: u32,
}

#[tokio::main]
async fn main() -> redbrook::Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "redis://localhost".into());
    let config = Services::connect(&url).await?.prefix("example")?.config().group("shop");

    let first = config.set("pool", Draft::new(r#"{"size": 8}"#).description("Database connections")).await?;
    let mut pool = config.live::<Pool>("pool").await?;
    println!("the pool starts with {}", pool.get().size);

    config.set("pool", r#"{"size": "lots"}"#).await?;
    let last = config.set("pool", r#"{"size": 16}"#).await?;
    println!("it skips a bad version, and grows to {}", pool.changed().await.size);
    print!("{}", config.diff("pool", first, last).await?);

    config.rollback("pool", first).await?;
    println!("after a rollback it has {}", pool.changed().await.size);

    // A real service takes its keys from `Keyring::from_env`.
    let secrets = config.clone().cipher(Keyring::generate_key()?.parse::<Keyring>()?);
    secrets.set("secure.password", "correct horse").await?;
    println!("with the key: {:?}", secrets.get("secure.password").await?.map(|entry| entry.value));
    println!("without it, there is an error: {}", config.get("secure.password").await.is_err());
    Ok(())
}

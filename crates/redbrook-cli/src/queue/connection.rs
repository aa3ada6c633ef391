use clap::Args;
use redbrook::StoreLocation;
use redbrook::queue::Broker;
use redbrook::redis::RedisBroker;
use redbrook::redis::queue::Group;

use crate::exit::Failure;
use crate::store::{RedisFlags, WriteFlags};

/// The flags that say where the messages are.
#[derive(Args)]
pub(crate) struct Connection {
    /// The broker, such as redis://localhost
    #[arg(long, value_name = "URL", help_heading = None::<&str>)]
    broker: String,
    #[command(flatten)]
    redis: RedisFlags,
}

impl Connection {
    pub(super) fn with(self, writes: WriteFlags) -> Self {
        Self { redis: self.redis.with(writes), ..self }
    }

    /// The broker must answer now, or a consumer would wait for ever on a mistyped address.
    pub(super) async fn open(&self) -> Result<Broker, Failure> {
        match self.broker.parse() {
            Ok(StoreLocation::Redis(_)) => self.open_redis().await.map(Broker::Redis),
            Ok(StoreLocation::Memory) => Err(Failure::usage(
                "--broker: the memory broker keeps nothing after a command; name one such as redis://localhost",
            )),
            _ => {
                let broker = Broker::connect(&self.broker).await.map_err(|error| error.at("--broker"))?;
                self.redis.refuse_beside("--broker")?;
                Ok(broker)
            }
        }
    }

    pub(super) async fn open_redis(&self) -> Result<RedisBroker, Failure> {
        let connect = async {
            let redis = self.redis.apply(redbrook::redis::Redis::new(&self.broker).map_err(|error| {
                redbrook::Error::invalid(format!("this command is for a broker on Redis: {error}"))
            })?);
            redis.client().await.map(|_| redis.broker())
        };
        Ok(connect.await.map_err(|error| error.at("--broker"))?)
    }
}

/// The arguments that name a group.
#[derive(Args)]
pub(crate) struct GroupName {
    /// The topic
    pub(super) topic: String,
    /// The group
    #[arg(long, value_name = "G", help_heading = None::<&str>)]
    pub(super) group: String,
    #[command(flatten)]
    pub(super) connection: Connection,
}

impl GroupName {
    pub(super) async fn open_redis(&self) -> Result<Group, Failure> {
        Ok(self.connection.open_redis().await?.topic(&self.topic).group(&self.group))
    }
}

impl std::fmt::Display for GroupName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "group {} of topic {}", self.group, self.topic)
    }
}

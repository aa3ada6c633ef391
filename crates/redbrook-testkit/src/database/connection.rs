use std::future::Future;

use mysql_async::prelude::Queryable;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{NoTls, SimpleQueryMessage};

/// Rows as the server prints them. Null is `NULL`.
pub(super) type Rows = Vec<Vec<String>>;

/// A connection to a database, whose calls block. It shares no code with the connectors but the drivers.
pub struct Sql {
    driver: Option<Driver>,
    runtime: Option<Runtime>,
}

enum Driver {
    Postgres(tokio_postgres::Client),
    MySql(mysql_async::Conn),
}

/// On a thread of its own, since the caller's may belong to another runtime.
fn finish<T: Send>(runtime: &Runtime, work: impl Future<Output = T> + Send) -> T {
    std::thread::scope(|scope| {
        scope.spawn(|| runtime.block_on(work)).join().expect("the driver has panicked")
    })
}

impl Sql {
    /// Connects without TLS.
    pub fn connect(url: &str) -> Result<Self, String> {
        let mut sql = Self { driver: None, runtime: Builder::new_current_thread().enable_all().build().ok() };
        let connecting = async {
            if url.starts_with("mysql") {
                let connection = mysql_async::Conn::from_url(format!("{url}?prefer_socket=false")).await;
                return connection.map(Driver::MySql).map_err(|error| error.to_string());
            }
            let (client, connection) =
                tokio_postgres::connect(url, NoTls).await.map_err(|error| format!("{error:?}"))?;
            tokio::spawn(connection);
            Ok(Driver::Postgres(client))
        };
        sql.driver = Some(finish(sql.runtime.as_ref().ok_or("cannot make a runtime")?, connecting)?);
        Ok(sql)
    }

    /// Runs one or more statements, and gives the rows of all.
    #[track_caller]
    pub fn run(&mut self, statements: &str) -> Rows {
        self.try_run(statements).unwrap_or_else(|error| panic!("{statements}: {error}"))
    }

    /// The first value that a query gives.
    #[track_caller]
    pub fn value(&mut self, query: &str) -> String {
        self.run(query).into_iter().flatten().next().unwrap_or_else(|| panic!("{query} gives no row"))
    }

    /// [`run`](Self::run), for what may fail.
    pub fn try_run(&mut self, statements: &str) -> Result<Rows, String> {
        let (Some(driver), Some(runtime)) = (&mut self.driver, &self.runtime) else {
            return Err("it is closed".into());
        };
        match driver {
            Driver::Postgres(client) => {
                let messages =
                    finish(runtime, client.simple_query(statements)).map_err(|error| format!("{error:?}"))?;
                let row = |message: &SimpleQueryMessage| match message {
                    SimpleQueryMessage::Row(row) => {
                        Some((0..row.len()).map(|at| row.get(at).unwrap_or("NULL").into()).collect())
                    }
                    _ => None,
                };
                Ok(messages.iter().filter_map(row).collect())
            }
            Driver::MySql(connection) => {
                finish(runtime, mysql_rows(connection, statements)).map_err(|error| error.to_string())
            }
        }
    }
}

async fn mysql_rows(connection: &mut mysql_async::Conn, statements: &str) -> mysql_async::Result<Rows> {
    let text = |value| match value {
        mysql_async::Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into(),
        _ => "NULL".into(),
    };
    let (mut results, mut rows) = (connection.query_iter(statements).await?, Vec::new());
    while !results.is_empty() {
        rows.extend(results.map(|row| row.unwrap().into_iter().map(text).collect()).await?);
    }
    results.drop_result().await.map(|()| rows)
}

impl Drop for Sql {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            let driver = self.driver.take();
            finish(&runtime, async { drop(driver) });
            runtime.shutdown_background();
        }
    }
}

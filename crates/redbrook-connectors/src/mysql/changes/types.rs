//! What the log does not say of a column's type, and the catalogue does.

use std::collections::HashMap;
use std::sync::Arc;

use encoding_rs::Encoding;
use redbrook_core::Result;

use crate::mysql::server::Server;
use crate::mysql::session::{MySqlSession, table_id};

pub(super) struct Types {
    pub(super) is_mariadb: bool,
    /// The character set of each collation.
    charsets: HashMap<u16, String>,
    /// MariaDB logs a `UUID`, an `INET4` or an `INET6` as plain bytes.
    disguised: HashMap<(Arc<str>, String), String>,
}

/// How to read a column's bytes.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Charset {
    Binary,
    Known(&'static Encoding),
    Unknown(String),
}

impl Types {
    pub(super) async fn load(server: Arc<Server>) -> Result<Self> {
        let mut session = MySqlSession::connect(&server).await?;
        let is_mariadb = session.is_mariadb;
        // From then on, one collation serves many character sets.
        let is_shared = is_mariadb && session.connection.server_version() >= (10, 10, 0);
        let view = if is_shared { "COLLATION_CHARACTER_SET_APPLICABILITY" } else { "COLLATIONS" };
        let charsets =
            session.query(&format!("SELECT ID, CHARACTER_SET_NAME FROM information_schema.{view}")).await?;
        let sql = "SELECT TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, DATA_TYPE FROM information_schema.COLUMNS \
                   WHERE DATA_TYPE IN ('uuid', 'inet4', 'inet6')";
        let disguised = if is_mariadb { session.query(sql).await? } else { Vec::new() };
        let keyed = |(schema, table, column, name): (String, String, String, String)| {
            ((table_id(&schema, &table), column), name)
        };
        Ok(Self {
            is_mariadb,
            charsets: charsets.into_iter().collect(),
            disguised: disguised.into_iter().map(keyed).collect(),
        })
    }

    pub(super) fn charset(&self, collation: u16) -> Charset {
        let name = self.charsets.get(&collation).map_or("unknown", String::as_str);
        let label = match name {
            "binary" => return Charset::Binary,
            "utf8mb3" | "utf8mb4" | "ascii" => "utf-8",
            "ucs2" | "utf16" => "utf-16be",
            "utf16le" => "utf-16le",
            "cp932" => "shift_jis",
            "ujis" | "eucjpms" => "euc-jp",
            "euckr" => "euc-kr",
            "koi8r" => "koi8-r",
            "koi8u" => "koi8-u",
            "latin7" => "iso-8859-13",
            "tis620" => "tis-620",
            // The rest have MySQL's name among their labels. Its `latin1` is windows-1252 too.
            other => other,
        };
        Encoding::for_label(label.as_bytes()).map_or_else(|| Charset::Unknown(name.into()), Charset::Known)
    }

    pub(super) fn disguise(&self, table: &Arc<str>, column: &str) -> Option<&str> {
        self.disguised.get(&(table.clone(), column.into())).map(String::as_str)
    }
}

impl Charset {
    pub(super) fn decode(&self, bytes: &[u8]) -> Result<Box<str>, String> {
        let fix = "convert the column to utf8mb4";
        let encoding = match self {
            Self::Binary => encoding_rs::UTF_8,
            Self::Known(encoding) => encoding,
            Self::Unknown(name) => return Err(format!("its character set {name} cannot be read; {fix}")),
        };
        let text = encoding.decode_without_bom_handling_and_without_replacement(bytes);
        text.map(Into::into).ok_or_else(|| format!("it holds bytes that are not {}; {fix}", encoding.name()))
    }
}

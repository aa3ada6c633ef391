//! A web server for tests.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) line: String,
    /// By their names in lower case.
    pub(crate) headers: HashMap<String, String>,
    pub(crate) body: String,
    pub(crate) at: Instant,
}

pub(crate) struct Web {
    /// With no path.
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Web {
    /// `answer` gives a status, then lines of headers, then an empty line and a body; or `hang`, or `hang up`.
    pub(crate) fn start(mut answer: impl FnMut(&Request) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let web =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = web.requests.clone();
        thread::spawn(move || {
            let mut unanswered = Vec::new();
            for mut stream in listener.incoming().map(Result::unwrap) {
                let Some(request) = read(&stream) else { continue };
                let answer = answer(&request);
                requests.lock().unwrap().push(request);
                match answer.split_once("\n\n").unwrap_or((&answer, "")) {
                    ("hang", _) => unanswered.push(stream),
                    ("hang up" | "", _) => {}
                    (head, body) => {
                        let head = format!("{head}\nconnection: close\ncontent-length: {}\n\n", body.len());
                        // The client may have been killed.
                        stream
                            .write_all(format!("HTTP/1.1 {}{body}", head.replace('\n', "\r\n")).as_bytes())
                            .ok();
                    }
                }
            }
        });
        web
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn read(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let line = lines.next()?;
    let header =
        |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: HashMap<_, _> = lines.filter_map(header).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    Some(Request { line, headers, body: String::from_utf8(body).unwrap(), at: Instant::now() })
}

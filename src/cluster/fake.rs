//! An API server on loopback that answers as a test tells it to.

pub(crate) mod applications;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::Cluster;
use super::transport::{Timing, Transport};

pub(crate) enum Reply {
    Json(Value),
    /// A status code, and the seconds for `Retry-After`.
    Refusal(u16, Option<u32>),
    /// Watch events, and then nothing until the watch's time is up.
    Events(Vec<Value>),
    HangUp,
}

/// A request's path and query.
#[derive(Debug, Clone)]
pub(crate) struct Call(pub String);

impl Call {
    pub(crate) fn path(&self) -> &str {
        self.0.split('?').next().unwrap()
    }

    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        let mut pairs = self.0.split(['?', '&']);
        pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    pub(crate) fn number(&self, name: &str) -> usize {
        self.parameter(name).map_or(0, |text| text.parse().unwrap())
    }

    pub(crate) fn is_watch(&self) -> bool {
        self.parameter("watch").is_some()
    }

    /// The page that this call asks for, of a list of `count` objects.
    pub(super) fn page(&self, count: usize, object: impl Fn(usize) -> Value) -> Reply {
        let start = self.number("continue");
        let end = count.min(start + self.number("limit"));
        let token = (end < count).then(|| end.to_string());
        Reply::Json(json!({
            "metadata": {"resourceVersion": "1", "continue": token},
            "items": (start..end).map(object).collect::<Vec<_>>(),
        }))
    }
}

type Script = Box<dyn FnMut(&Call) -> Reply + Send>;

struct State {
    script: Script,
    calls: Vec<Call>,
    /// A connection from before the latest outage sends nothing, and stays open.
    outages: u32,
}

pub(crate) struct FakeServer {
    url: String,
    state: Arc<Mutex<State>>,
}

impl FakeServer {
    pub(crate) async fn start(script: impl FnMut(&Call) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State {
            script: Box::new(script),
            calls: Vec::new(),
            outages: 0,
        }));
        let shared = Arc::clone(&state);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let connection = Connection {
                    stream: BufReader::new(stream),
                    state: Arc::clone(&shared),
                    outages_before: shared.lock().outages,
                };
                tokio::spawn(connection.serve());
            }
        });
        Self { url, state }
    }

    pub(crate) fn cluster(&self, timing: Timing) -> Cluster {
        let config = kube::Config::new(self.url.parse().unwrap());
        Cluster {
            transport: Arc::new(Transport::new(config, timing).unwrap()),
        }
    }

    pub(crate) fn silence_open_connections(&self) {
        self.state.lock().outages += 1;
    }

    pub(super) fn calls(&self) -> Vec<Call> {
        self.state.lock().calls.clone()
    }
}

struct Connection {
    stream: BufReader<TcpStream>,
    outages_before: u32,
    state: Arc<Mutex<State>>,
}

impl Connection {
    async fn serve(mut self) -> Option<()> {
        loop {
            let call = self.read_call().await?;
            self.stall_if_silenced().await;
            let reply = {
                let mut state = self.state.lock();
                state.calls.push(call.clone());
                (state.script)(&call)
            };
            match reply {
                Reply::Json(body) => self.answer(200, "", &body).await?,
                Reply::Refusal(code, pause) => {
                    let header = pause.map(|seconds| format!("Retry-After: {seconds}\r\n"));
                    let status = json!({"kind": "Status", "code": code, "message": "not now"});
                    self.answer(code, &header.unwrap_or_default(), &status)
                        .await?;
                }
                Reply::Events(events) => self.stream_events(&call, &events).await?,
                Reply::HangUp => return None,
            }
        }
    }

    async fn read_call(&mut self) -> Option<Call> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            let length = self.stream.read_line(&mut head).await.ok()?;
            if length == 0 {
                return None;
            }
        }
        let mut headers = head.lines();
        let length = headers.find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        self.stream.read_exact(&mut body).await.ok()?;
        Some(Call(head.split(' ').nth(1)?.into()))
    }

    async fn answer(&mut self, code: u16, headers: &str, body: &Value) -> Option<()> {
        let body = body.to_string();
        let length = body.len();
        let text = format!("HTTP/1.1 {code} X\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
        self.write(&text).await
    }

    async fn stream_events(&mut self, call: &Call, events: &[Value]) -> Option<()> {
        self.write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            .await?;
        for event in events {
            let line = format!("{event}\n");
            // A line need not arrive in one chunk.
            for part in <[&str; 2]>::from(line.split_at(5)) {
                let chunk = format!("{:x}\r\n{part}\r\n", part.len());
                self.write(&chunk).await?;
            }
        }
        tokio::time::sleep(Duration::from_secs(call.number("timeoutSeconds") as u64)).await;
        self.write("0\r\n\r\n").await
    }

    async fn write(&mut self, text: &str) -> Option<()> {
        self.stall_if_silenced().await;
        self.stream.write_all(text.as_bytes()).await.ok()
    }

    async fn stall_if_silenced(&self) {
        if self.state.lock().outages > self.outages_before {
            std::future::pending::<()>().await;
        }
    }
}

pub(crate) async fn until(what: &str, condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let outcome = tokio::time::timeout(Duration::from_secs(20), wait).await;
    outcome.unwrap_or_else(|_| panic!("it never came true that {what}"));
}

//! Steady requests to one Envoy, on new connections and on connections that stay open.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::Mutex;

use crate::support::PATIENCE;

/// A draining Envoy asks more and more connections to close. Of this many, some outlast a test.
const OPEN_CONNECTIONS: usize = 24;
const PAUSE: Duration = Duration::from_millis(10);
const MAX_REQUESTS: usize = 20_000;

/// What each client has been answered, without repeats. A failure is an answer too.
#[derive(Clone, Debug, Default)]
pub(super) struct Answers {
    pub(super) new: Vec<String>,
    pub(super) open: [Vec<String>; OPEN_CONNECTIONS],
    /// How many requests every open connection has had.
    pub(super) rounds: usize,
}

/// The requests stop when it is dropped.
pub(super) struct Traffic(Arc<Mutex<Answers>>);

impl Traffic {
    pub(super) fn start(port: u16) -> Self {
        let answers = Arc::new(Mutex::new(Answers::default()));
        let shared = Arc::downgrade(&answers);
        thread::spawn(move || {
            let mut connections: [_; OPEN_CONNECTIONS] = Default::default();
            for at in (0..OPEN_CONNECTIONS).cycle().take(MAX_REQUESTS) {
                let [new, open] = [&mut None, &mut connections[at]]
                    .map(|kept| request(kept, port).unwrap_or_else(|error| format!("failed: {error}")));
                let Some(answers) = shared.upgrade() else { return };
                answers.lock().add(at, new, open);
                thread::sleep(PAUSE);
            }
        });
        Self(answers)
    }

    pub(super) fn answers(&self) -> Answers {
        self.0.lock().clone()
    }
}

impl Answers {
    fn add(&mut self, connection: usize, new: String, open: String) {
        for (answers, answer) in [(&mut self.new, new), (&mut self.open[connection], open)] {
            if answers.last() != Some(&answer) {
                answers.push(answer);
            }
        }
        self.rounds += usize::from(connection + 1 == OPEN_CONNECTIONS);
    }

    /// Every client has had only these answers, and in this order.
    #[track_caller]
    pub(super) fn assert_among(&self, expected: &[&str]) {
        let open = self.open.iter().map(|answers| ("an open connection", answers));
        for (client, answers) in [("new connections", &self.new)].into_iter().chain(open) {
            let mut later = expected.iter();
            let is_in_order = answers.iter().all(|answer| later.any(|expected| expected == answer));
            assert!(is_in_order, "{client} got {answers:?}, not {expected:?}");
        }
    }
}

/// Keeps the connection for the next request, unless Envoy asks for it to be closed.
fn request(kept: &mut Option<BufReader<TcpStream>>, port: u16) -> io::Result<String> {
    let connect = || TcpStream::connect(("127.0.0.1", port)).map(BufReader::new);
    let mut connection = kept.take().map_or_else(connect, Ok)?;
    connection.get_ref().set_read_timeout(Some(PATIENCE))?;
    connection.get_mut().write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n")?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if connection.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = String::new();
    connection.by_ref().take(length.unwrap_or(0)).read_to_string(&mut body)?;
    *kept = (!head.contains("connection: close")).then_some(connection);
    match head.lines().next() {
        Some("HTTP/1.1 200 OK") => Ok(body),
        status => Err(io::Error::other(status.unwrap_or_default())),
    }
}

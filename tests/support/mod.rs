//! What the test crates share.
#![allow(dead_code, unreachable_pub, reason = "each test crate uses its own part")]

pub mod config;
pub mod csds;
pub mod gate;
pub mod istio_cases;
pub mod json;
pub mod line;
pub mod pki;
pub mod process;
pub mod referents;
pub mod report;

use std::{
    fmt::Debug,
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    sync::atomic::{AtomicU16, Ordering},
    thread::sleep,
    time::{Duration, Instant},
};

/// Only a hung test gets this far: nothing here asserts on speed.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Looks until what is seen is right, and returns it.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut look: impl FnMut() -> T, is_right: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let seen = look();
        if is_right(&seen) {
            return seen;
        }
        assert!(started.elapsed() < PATIENCE, "never saw {what}; last saw {seen:#?}");
        sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    until(what, holds, |holds| *holds);
}

/// A loopback port below the ephemeral range, so that no outgoing connection takes it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let base = u16::try_from(std::process::id() % 40).unwrap() * 500;
    loop {
        let port = 11_000 + (base + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// The status and the whole reply, headers included.
pub fn http_as(host: &str, port: u16, path: &str) -> io::Result<(u16, String)> {
    read_reply(send(host, port, &format!("GET {path}"), "")?)
}

/// Sends a request such as `POST /path`, and leaves its reply to be read.
pub fn send(host: &str, port: u16, request: &str, body: &str) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(Duration::from_secs(20)))?;
    let head = format!("host: {host}\r\nconnection: close\r\ncontent-length: {}", body.len());
    stream.write_all(format!("{request} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes())?;
    Ok(stream)
}

pub fn read_reply(mut stream: impl Read) -> io::Result<(u16, String)> {
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let status = reply.split(' ').nth(1).and_then(|code| code.parse().ok());
    Ok((status.ok_or(io::ErrorKind::UnexpectedEof)?, reply))
}

/// The body of a 200, or else what went wrong.
pub fn get(port: u16, path: &str) -> String {
    match http_as("localhost", port, path) {
        Ok((200, reply)) => reply.split_once("\r\n\r\n").unwrap().1.to_owned(),
        other => format!("failed: {other:?}"),
    }
}

//! A fault that a test injects is in force when the call returns. Otherwise a correct True can pass for an early one.

use std::io::Write;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    runtime::Builder,
    sync::watch,
    task::yield_now,
};

use crate::support::line::relay;

#[test]
fn nothing_that_is_sent_after_a_cut_passes() {
    // One thread that looks at its sockets after every task: the relay wakes to both the cut and the bytes.
    Builder::new_current_thread().enable_io().event_interval(1).build().unwrap().block_on(async {
        let (front, back) = (
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
        );
        let (address, line) = (front.local_addr().unwrap(), watch::Sender::new(true));
        tokio::spawn(relay(front, back.local_addr().unwrap().to_string(), line.clone()));
        let mut ends = Vec::new();
        for _ in 0..40 {
            let mut client = TcpStream::connect(address).await.unwrap();
            let (mut server, _) = back.accept().await.unwrap();
            server.write_u8(1).await.unwrap();
            assert_eq!(client.read_u8().await.unwrap(), 1);
            ends.push((client, server.into_std().unwrap()));
        }

        line.send_replace(false);
        for (_, server) in &mut ends {
            server.write_all(b"late").unwrap();
        }
        for _ in &ends {
            yield_now().await;
        }
        line.send_replace(true);
        for (mut client, _server) in ends {
            let mut passed = String::new();
            // The connection may end with a reset.
            _ = client.read_to_string(&mut passed).await;
            assert_eq!(passed, "");
        }
    });
}

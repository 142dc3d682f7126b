//! Just enough of an HTTP/2 client for one gRPC stream. A library's would cost as much as the server's.

use bytes::BufMut;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEAD: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GO_AWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const INITIAL_WINDOW_SIZE: u16 = 4;
const MAX_FRAME: usize = 16 << 10;
const STREAM: u32 = 1;
const DEFAULT_WINDOW: u32 = 65_535;
/// As Envoy's. Like Envoy, it leaves frames at their default size of 16 KiB.
const WINDOW: u32 = 16 << 20;

#[derive(Default)]
pub(crate) struct Connection {
    /// What is to be written to the socket.
    pub(crate) output: Vec<u8>,
    /// Data that waits for the server's window.
    unsent: Vec<u8>,
    /// A frame's head, and its payload too unless that is data.
    frame: Vec<u8>,
    data_left: usize,
    /// Bytes received since the last window update.
    received: u32,
    /// How far what was sent is ahead of the server's window updates, on the connection and on the stream.
    sent: [i64; 2],
}

impl Connection {
    pub(crate) fn open(path: &str) -> Self {
        let mut connection = Self { output: PREFACE.to_vec(), ..Self::default() };
        let settings = [&INITIAL_WINDOW_SIZE.to_be_bytes()[..], &WINDOW.to_be_bytes()].concat();
        connection.put(SETTINGS, 0, 0, &settings);
        connection.put(WINDOW_UPDATE, 0, 0, &(WINDOW - DEFAULT_WINDOW).to_be_bytes());
        let mut block = Vec::new();
        let request = [(":method", "POST"), (":scheme", "http"), (":path", path), (":authority", "xds")];
        for header in request.into_iter().chain([("content-type", "application/grpc"), ("te", "trailers")]) {
            block.push(0); // a literal that is not indexed
            for text in <[&str; 2]>::from(header) {
                block.push(u8::try_from(text.len()).unwrap());
                block.put_slice(text.as_bytes());
            }
        }
        connection.put(HEADERS, END_HEADERS, STREAM, &block);
        connection
    }

    fn put(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.output.put_uint(payload.len() as u64, 3);
        self.output.put_slice(&[kind, flags]);
        self.output.put_u32(stream);
        self.output.put_slice(payload);
    }

    /// Sends one message, which is these encodings merged.
    pub(crate) fn send(&mut self, parts: &[&[u8]]) {
        self.unsent.put_u8(0);
        self.unsent.put_u32(parts.iter().map(|part| part.len()).sum::<usize>().try_into().unwrap());
        for part in parts {
            self.unsent.put_slice(part);
        }
        self.send_unsent();
    }

    fn send_unsent(&mut self) {
        let window = i64::from(DEFAULT_WINDOW) - self.sent[0].max(self.sent[1]);
        let mut unsent = std::mem::take(&mut self.unsent);
        let length = unsent.len().min(window.try_into().unwrap());
        for frame in unsent[..length].chunks(MAX_FRAME) {
            self.put(DATA, 0, STREAM, frame);
        }
        self.sent = self.sent.map(|sent| sent + i64::try_from(length).unwrap());
        unsent.drain(..length);
        self.unsent = unsent;
    }

    /// Takes bytes from the socket, and passes on the stream's data.
    pub(crate) fn receive(&mut self, mut input: &[u8], mut on_data: impl FnMut(&[u8])) {
        while !input.is_empty() {
            if self.data_left > 0 {
                let data = input.split_off(..self.data_left.min(input.len())).unwrap();
                self.data_left -= data.len();
                on_data(data);
                continue;
            }
            let missing = self.frame_length() - self.frame.len();
            self.frame.put_slice(input.split_off(..missing.min(input.len())).unwrap());
            if self.frame.len() == self.frame_length() {
                self.take_frame();
            }
        }
    }

    fn payload_length(&self) -> u32 {
        u32::from_be_bytes([0, self.frame[0], self.frame[1], self.frame[2]])
    }

    /// How much of the present frame is to be collected.
    fn frame_length(&self) -> usize {
        if self.frame.len() < HEAD || self.frame[3] == DATA {
            HEAD
        } else {
            HEAD + self.payload_length() as usize
        }
    }

    fn take_frame(&mut self) {
        let length = self.payload_length();
        let mut frame = std::mem::take(&mut self.frame);
        let (kind, flags, payload) = (frame[3], frame[4], &frame[HEAD..]);
        match kind {
            DATA if flags & (PADDED | END_STREAM) == 0 => {
                self.data_left = length as usize;
                self.received += length;
                if self.received >= WINDOW / 2 {
                    let credit = std::mem::take(&mut self.received).to_be_bytes();
                    self.put(WINDOW_UPDATE, 0, 0, &credit);
                    self.put(WINDOW_UPDATE, 0, STREAM, &credit);
                }
            }
            HEADERS if flags & END_STREAM == 0 => {}
            DATA | HEADERS | RESET | GO_AWAY => panic!("the server ended a stream: {}", frame.escape_ascii()),
            SETTINGS if flags & ACK == 0 => self.put(SETTINGS, ACK, 0, &[]),
            PING if flags & ACK == 0 => self.put(PING, ACK, 0, payload),
            WINDOW_UPDATE => {
                self.sent[usize::from(frame[8])] -=
                    i64::from(u32::from_be_bytes(payload.try_into().unwrap()));
                self.send_unsent();
            }
            _ => {}
        }
        frame.clear();
        self.frame = frame;
    }
}

//! Picks fields out of a protobuf message while its bytes go by, so that no message is ever held whole.
//! prost decodes only whole messages.

/// No more than this is kept of a field. Envoy cuts its errors at half of it.
const MAX_CAPTURE: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("a message is not valid protobuf")]
    Malformed,
    #[error("a message is compressed")]
    Compressed,
    #[error("it has more than {0} names or unanswered responses")]
    TooMany(usize),
}

/// What to do with a field that has a length.
pub enum Take {
    Skip,
    Bytes,
    /// Its own fields are offered in turn.
    Fields,
}

/// A field is named by its number, after those of the fields that it is inside of.
pub trait Visitor {
    fn take(&mut self, path: &[u64], length: usize) -> Take;
    fn bytes(&mut self, path: &[u64], bytes: &[u8]) -> Result<(), Unreadable>;
    fn leave(&mut self, _path: &[u64]) {}
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Key,
    Number,
    Length,
    /// With the position at which the field ends.
    Skipping(usize),
    Capturing(usize),
}

#[derive(Default)]
pub(super) struct Scanner {
    state: State,
    position: usize,
    /// The part of a varint that has been read, and how many bits that is.
    varint: (u64, u32),
    path: Vec<u64>,
    /// Where each field that was entered ends.
    ends: Vec<usize>,
    captured: Vec<u8>,
}

impl Scanner {
    pub(super) fn scan(&mut self, mut bytes: &[u8], visitor: &mut impl Visitor) -> Result<(), Unreadable> {
        while let Some((&byte, rest)) = bytes.split_first() {
            if let State::Skipping(end) | State::Capturing(end) = self.state {
                let (part, rest) = bytes.split_at(bytes.len().min(end - self.position));
                if self.state == State::Capturing(end) {
                    self.captured
                        .extend_from_slice(&part[..part.len().min(MAX_CAPTURE - self.captured.len())]);
                }
                (bytes, self.position) = (rest, self.position + part.len());
            } else {
                (bytes, self.position) = (rest, self.position + 1);
                self.read_varint(byte, visitor)?;
            }
            self.end_fields(visitor)?;
        }
        Ok(())
    }

    /// Whether a message may end here.
    pub(super) fn is_complete(&self) -> bool {
        self.state == State::Key && self.varint.1 == 0 && self.path.is_empty()
    }

    fn read_varint(&mut self, byte: u8, visitor: &mut impl Visitor) -> Result<(), Unreadable> {
        let (value, bits) = self.varint;
        let value = value | u64::from(byte & 0x7f).checked_shl(bits).ok_or(Unreadable::Malformed)?;
        if byte >= 0x80 {
            self.varint = (value, bits + 7);
            return Ok(());
        }
        self.varint = (0, 0);
        self.state = match self.state {
            State::Key => {
                self.path.push(value >> 3);
                match value & 7 {
                    0 => State::Number,
                    1 => State::Skipping(self.position + 8),
                    2 => State::Length,
                    5 => State::Skipping(self.position + 4),
                    _ => return Err(Unreadable::Malformed),
                }
            }
            State::Length => {
                let length = usize::try_from(value).map_err(|_| Unreadable::Malformed)?;
                let end = self.position.checked_add(length).ok_or(Unreadable::Malformed)?;
                match visitor.take(&self.path, length) {
                    Take::Skip => State::Skipping(end),
                    Take::Bytes => State::Capturing(end),
                    Take::Fields => {
                        self.ends.push(end);
                        State::Key
                    }
                }
            }
            _ => State::Skipping(self.position),
        };
        Ok(())
    }

    fn end_fields(&mut self, visitor: &mut impl Visitor) -> Result<(), Unreadable> {
        if [State::Skipping(self.position), State::Capturing(self.position)].contains(&self.state) {
            if self.state == State::Capturing(self.position) {
                visitor.bytes(&self.path, &self.captured)?;
                self.captured.clear();
            }
            self.path.pop();
            self.state = State::Key;
        }
        while let Some(&end) = self.ends.last().filter(|end| **end <= self.position) {
            if end < self.position || self.state != State::Key || self.varint.1 != 0 {
                return Err(Unreadable::Malformed);
            }
            visitor.leave(&self.path);
            self.ends.pop();
            self.path.pop();
        }
        Ok(())
    }
}

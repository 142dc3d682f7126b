//! Reads discovery responses as they arrive, and keeps only what an answer and the checks need.

use std::{iter, sync::LazyLock};

use bytes::Bytes;
use memchr::memmem::Finder;
use prost::encoding::decode_varint;

use crate::workload::{EDIT_DIGITS, EDIT_MARK};

// The same in both protocols.
const VERSION: u64 = 1;
const RESOURCES: u64 = 2;
const TYPE_URL: u64 = 4;
const NONCE: u64 = 5;
/// Of a delta `Resource`.
const NAME: u64 = 3;
/// `initial_resource_versions` of a delta request.
const DECLARED: u8 = 5;
const GRPC_PREFIX: usize = 5;

static MARK: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(EDIT_MARK));
static HASHER: LazyLock<ahash::RandomState> = LazyLock::new(ahash::RandomState::new);

#[derive(Default)]
pub(crate) struct Response {
    pub(crate) version: String,
    pub(crate) type_url: String,
    pub(crate) nonce: String,
    pub(crate) resources: usize,
    pub(crate) bytes: usize,
    /// The highest edit number in any resource.
    pub(crate) edit: u32,
    /// If the reader notes them: each resource's name and version, as an entry of `initial_resource_versions`, by a
    /// hash of the name.
    pub(crate) versions: Vec<(u64, Bytes)>,
}

#[derive(Default)]
pub(crate) struct Reader {
    /// For delta only.
    pub(crate) notes_names: bool,
    response: Response,
    /// How much of the message is still to come; 0 between messages.
    left: usize,
    /// The start of a field that a frame cut short.
    partial: Vec<u8>,
}

impl Reader {
    pub(crate) fn read(&mut self, mut input: &[u8], whole: &mut Vec<Response>) {
        while !input.is_empty() {
            let in_place = self.next_length(input).filter(|_| self.partial.is_empty());
            if let Some(piece) = in_place.and_then(|length| input.split_off(..length)) {
                self.take(piece, whole);
                continue;
            }
            let missing = self.next_length(&self.partial).map_or(1, |length| length - self.partial.len());
            self.partial.extend(input.split_off(..missing.min(input.len())).unwrap());
            if self.next_length(&self.partial) == Some(self.partial.len()) {
                let mut piece = std::mem::take(&mut self.partial);
                self.take(&piece, whole);
                piece.clear();
                self.partial = piece;
            }
        }
    }

    /// The length of the prefix or field that `bytes` starts, once they show it.
    fn next_length(&self, bytes: &[u8]) -> Option<usize> {
        if self.left == 0 {
            return Some(GRPC_PREFIX);
        }
        let (_, head, length) = field(bytes)?;
        Some(head + length)
    }

    fn take(&mut self, piece: &[u8], whole: &mut Vec<Response>) {
        if self.left == 0 {
            self.left = u32::from_be_bytes(piece[1..].try_into().unwrap()) as usize;
            self.response.bytes = self.left;
            return;
        }
        let (number, head, _) = field(piece).unwrap();
        let (value, response) = (&piece[head..], &mut self.response);
        let text = |bytes| str::from_utf8(bytes).unwrap();
        match number {
            VERSION => response.version = text(value).into(),
            TYPE_URL => response.type_url = text(value).into(),
            NONCE => response.nonce = text(value).into(),
            RESOURCES => {
                response.resources += 1;
                if self.notes_names {
                    let [name, version] = [NAME, VERSION].map(|number| field_of(value, number));
                    response.versions.push((HASHER.hash_one(name), declaration(name, version)));
                }
                if let Some(at) = MARK.find(value) {
                    let edit = text(&value[at + EDIT_MARK.len()..][..EDIT_DIGITS]).parse().unwrap();
                    response.edit = response.edit.max(edit);
                }
            }
            other => panic!("a response has field {other}, which this workload does not call for"),
        }
        self.left -= piece.len();
        if self.left == 0 {
            whole.push(std::mem::take(&mut self.response));
        }
    }
}

fn declaration(name: &[u8], version: &[u8]) -> Bytes {
    let length = |length: usize| u8::try_from(length).ok().filter(|length| *length < 128).unwrap();
    let head = [DECLARED << 3 | 2, length(4 + name.len() + version.len()), 1 << 3 | 2, length(name.len())];
    [&head, name, &[2 << 3 | 2, length(version.len())], version].concat().into()
}

fn field_of(mut resource: &[u8], wanted: u64) -> &[u8] {
    let mut fields = iter::from_fn(|| {
        let (number, head, length) = field(resource)?;
        Some((number, &resource.split_off(..head + length)?[head..]))
    });
    fields.find(|(number, _)| *number == wanted).expect("a delta resource has a name and a version").1
}

/// The number of a length-delimited field, and the lengths of its head and its value.
fn field(bytes: &[u8]) -> Option<(u64, usize, usize)> {
    let mut rest = bytes;
    let (key, length) = (decode_varint(&mut rest).ok()?, decode_varint(&mut rest).ok()?);
    Some((key >> 3, bytes.len() - rest.len(), length.try_into().ok()?))
}

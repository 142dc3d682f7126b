use std::convert::Infallible;

use futures::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{StreamBody, combinators::UnsyncBoxBody};
use prost::Message as _;
use prost_reflect::DescriptorPool;

use super::*;
use crate::model::proto::report::{DESCRIPTORS, Problem, Proxy, ReportRequest};

const MAX: usize = 16 << 20;

/// The stream stays open after the pieces.
fn read(message_limits: &MessageLimits, pieces: Vec<Vec<u8>>) -> Messages<UnsyncBoxBody<Bytes, Infallible>> {
    let ty =
        DescriptorPool::decode(DESCRIPTORS).unwrap().get_message_by_name("rollcall.v1alpha1.ReportRequest");
    let frames = stream::iter(pieces).map(|piece| Ok(Frame::data(piece.into()))).chain(stream::pending());
    message_limits.messages(StreamBody::new(frames).boxed_unsync(), ty.unwrap())
}

fn prefix(length: usize) -> Vec<u8> {
    [&[0], &u32::try_from(length).unwrap().to_be_bytes()[..]].concat()
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&prefix(message.len()), message].concat()
}

#[tokio::test]
async fn messages_come_out_whole_however_they_were_cut() {
    let messages = [0, 1, 70, SMALL + 1, 0, 9].map(|length| framed(&vec![7; length]));
    for piece in [1, 2, 5, 6, 77, 16 << 10, MAX] {
        let pieces = messages.concat().chunks(piece).map(<[u8]>::to_vec).collect();
        let message_limits = MessageLimits::new(MAX, MAX);
        let mut read = read(&message_limits, pieces);
        for message in &messages {
            assert!(read.next().await.unwrap().unwrap() == *message, "in pieces of {piece}");
        }
        assert_eq!(
            (read.message.capacity(), message_limits.room.available_permits()),
            (0, LARGE_MESSAGE_MEMORY)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn large_messages_take_turns_and_one_that_stalls_loses_its_own() {
    let message_limits = MessageLimits::new(MAX, MAX);
    let mut stalled: Vec<_> =
        (0..LARGE_MESSAGE_MEMORY / MAX).map(|_| read(&message_limits, vec![prefix(MAX - PREFIX)])).collect();
    assert!(stalled.iter_mut().all(|stalled| stalled.next().now_or_never().is_none()));
    let large = framed(&vec![7; SMALL]);
    let mut next = read(&message_limits, large.chunks(1000).map(<[u8]>::to_vec).collect());
    assert!(next.next().now_or_never().is_none());
    assert!(
        read(&message_limits, vec![prefix(1), vec![7]]).next().await.is_ok(),
        "a small one does not wait"
    );

    assert!(matches!(stalled.pop().unwrap().next().await, Err(Error::Slow)));
    assert!(next.next().await.unwrap().unwrap() == large);
}

#[tokio::test]
async fn entries_are_counted_at_any_depth_and_cannot_hide_behind_a_wrong_length() {
    let message_limits = MessageLimits::new(MAX, 10);
    let outcome = async |message: &[u8]| read(&message_limits, vec![framed(message)]).next().await;
    let with_problems = |count| {
        let proxy = Proxy { id: "p".into(), problems: vec![Problem::default(); count], ..Proxy::default() };
        ReportRequest { proxies: vec![proxy], ..ReportRequest::default() }.encode_to_vec()
    };
    assert!(outcome(&with_problems(9)).await.is_ok());
    assert!(matches!(outcome(&with_problems(10)).await, Err(Error::Entries(10))));
    let mut overrun = with_problems(10);
    overrun[1] = 4;
    assert!(matches!(outcome(&overrun).await, Err(Error::Malformed(_))));
}

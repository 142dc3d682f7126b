//! istiod's pages, into the observer.

use std::cell::RefCell;

use fastrand::Rng;
use rollcall::sources::istio::{
    observer::Settings,
    reply::{Connection, Counters, Listing},
};

use crate::{
    fuzz::{Count, fuzz, mangle},
    istio::{
        bench::{Bench, SETTINGS},
        model::Effect,
    },
};

thread_local! {
    static STATE: RefCell<(Rng, Count)> = RefCell::default();
}

/// Puts another number in place of one, such as a counter or the version in a nonce.
fn renumber(page: &str, rng: &mut Rng) -> String {
    let starts = page.match_indices([' ', '/']).map(|(at, _)| at + 1);
    let starts: Vec<_> = starts.filter(|at| page[*at..].starts_with(|c: char| c.is_ascii_digit())).collect();
    let Some(&at) = rng.choice(&starts) else { return page.to_owned() };
    let number = if rng.bool() { mangle::number(rng) } else { 999_999_999_999_999 };
    let end = if page.starts_with('[') { at + 1 } else { at + page[at..].find('\n').unwrap() };
    format!("{}{number}{}", &page[..at], &page[end..])
}

fn garble(page: String) -> String {
    STATE.with_borrow_mut(|(rng, count)| {
        let mutant = match (rng.u8(..16), serde_json::from_str(&page)) {
            (0, _) => mangle::text(&page, rng),
            (1 | 2, Ok(json)) => mangle::json(&json, rng).to_string(),
            (1..=4, _) => renumber(&page, rng),
            _ => return page,
        };
        let bytes = mutant.as_bytes();
        count.note(
            Counters::parse(bytes).is_ok()
                || Listing::parse(bytes).is_ok()
                || Connection::parse_all(bytes).is_ok(),
        );
        mutant
    })
}

#[test]
fn istiod_replies() {
    fuzz(20, |rng, count| {
        let mut bench =
            Bench::simple(Settings { read_only: rng.u8(..3) == 0, resend: rng.bool(), ..SETTINGS });
        STATE.set((rng.fork(), Count::default()));
        bench.garble = garble;
        for _ in 0..6 {
            match rng.u8(..4) {
                0 => bench.spoil("a", Effect::Cluster),
                1 => bench.edit("a", Effect::Cluster),
                _ => bench.edit("b", Effect::Route),
            }
            bench.run(rng.u64(..8000));
            bench.other_than(&[]);
        }
        let (_, pages) = STATE.take();
        (count.taken, count.refused) = (count.taken + pages.taken, count.refused + pages.refused);
    });
}

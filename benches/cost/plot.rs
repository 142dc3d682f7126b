//! The comparison as bars: a row for each protocol, and a panel for each figure.

use std::fmt::Write as _;

use rollcall::model::resource::Protocol;

use crate::{
    mesh::{COMPARED, CONTENDERS},
    report::{name, rounded},
    run::{Contender, Figures},
};

const LABELS: u32 = 80;
const PANEL: u32 = 260;
const LONGEST_BAR: f64 = 195.0;
const ROW: u32 = 103;
const BAR: u32 = 22;

pub(crate) fn svg(rows: &[(Protocol, [Figures; 2])]) -> String {
    let (width, height) = (LABELS + 3 * PANEL, 10 + ROW * u32::try_from(rows.len()).unwrap());
    let mut lines = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">
<title>rollcall beside go-control-plane's linear cache. Shorter is better.</title>
<rect width="{width}" height="{height}" fill="#fff"/>
"##
    );
    let mut bars = String::new();
    let mut text = |x: f64, y: u32, style: &str, words: &str| {
        _ = writeln!(lines, r#"<text x="{x:.0}" y="{y}" {style}>{words}</text>"#);
    };
    for (top, (protocol, all)) in (0..).map(|row| 22 + row * ROW).zip(rows) {
        let title = format!("300 proxies, 1,000 services, {}", name(*protocol));
        text(10.0, top, r#"font-weight="bold" font-size="14""#, &title);
        let tops = || (0..).map(|bar| top + 30 + bar * BAR).zip(CONTENDERS);
        for (y, contender) in tops() {
            text(f64::from(LABELS - 8), y + 13, r#"text-anchor="end""#, contender.name());
        }
        for (x, (figure, unit, of)) in (0..).map(|panel| LABELS + panel * PANEL).zip(COMPARED) {
            text(x.into(), top + 22, r##"fill="#555""##, &format!("{figure}, {unit}"));
            let longest = all.iter().map(of).fold(0.0, f64::max);
            for ((y, contender), value) in tops().zip(all.iter().map(of)) {
                let length = LONGEST_BAR * value / longest;
                let colour = if contender == Contender::Rollcall { "#1f6feb" } else { "#9aa4af" };
                _ = writeln!(
                    bars,
                    r#"<rect x="{x}" y="{y}" width="{length:.1}" height="17" fill="{colour}"/>"#
                );
                text(f64::from(x) + length + 5.0, y + 13, "", &rounded(value));
            }
        }
    }
    lines + &bars + "</svg>\n"
}

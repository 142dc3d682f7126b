//! The histogram of ACK times. The exporter's own keeps every sample until its next upkeep, and a mesh that connects
//! makes one for each pair of a proxy and an object.

use std::{collections::BTreeMap, fmt, time::Duration};

use super::BUCKETS;

const NAME: &str = "rollcall_ack_seconds";

#[derive(Default)]
struct Series {
    /// How many took no longer than each bound.
    buckets: [u64; BUCKETS.len()],
    count: u64,
    sum: f64,
}

/// By the name of the kind, which is a plain identifier.
#[derive(Default)]
pub(super) struct AckTimes(BTreeMap<&'static str, Series>);

impl AckTimes {
    pub(super) fn record(&mut self, kind: &'static str, after: Duration, count: u32) {
        let (series, seconds) = (self.0.entry(kind).or_default(), after.as_secs_f64());
        for (bucket, _) in series.buckets.iter_mut().zip(BUCKETS).filter(|(_, bound)| seconds <= *bound) {
            *bucket += u64::from(count);
        }
        series.count += u64::from(count);
        series.sum += seconds * f64::from(count);
    }
}

/// Prometheus's text format.
impl fmt::Display for AckTimes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# HELP {NAME} From a generation being seen to each proxy's ACK of it")?;
        writeln!(f, "# TYPE {NAME} histogram")?;
        for (kind, Series { buckets, count, sum }) in &self.0 {
            for (bound, within) in BUCKETS.iter().zip(buckets) {
                writeln!(f, r#"{NAME}_bucket{{kind="{kind}",le="{bound}"}} {within}"#)?;
            }
            writeln!(f, r#"{NAME}_bucket{{kind="{kind}",le="+Inf"}} {count}"#)?;
            writeln!(f, r#"{NAME}_sum{{kind="{kind}"}} {sum}"#)?;
            writeln!(f, r#"{NAME}_count{{kind="{kind}"}} {count}"#)?;
        }
        writeln!(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bucket_includes_the_ones_below_it() {
        let mut times = AckTimes::default();
        times.record("XdsConfig", Duration::from_millis(500), 3);
        times.record("XdsConfig", Duration::from_secs(1000), 1);
        let text = times.to_string();
        for line in [
            r#"_bucket{kind="XdsConfig",le="0.25"} 0"#,
            r#"_bucket{kind="XdsConfig",le="0.5"} 3"#,
            r#"_bucket{kind="XdsConfig",le="900"} 3"#,
            r#"_bucket{kind="XdsConfig",le="+Inf"} 4"#,
            r#"_sum{kind="XdsConfig"} 1001.5"#,
            r#"_count{kind="XdsConfig"} 4"#,
        ] {
            assert!(text.contains(&format!("\n{NAME}{line}\n")), "{line} in {text}");
        }
    }
}

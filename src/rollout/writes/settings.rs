//! The environment variables that switch status on and tune it, under Istio's names or ours.

use std::{num::NonZeroU32, time::Duration};

use crate::model::object::go_bool;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub qps: NonZeroU32,
    pub burst: NonZeroU32,
    pub max_workers: NonZeroU32,
    pub update_interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        let count = |n| NonZeroU32::new(n).expect("the defaults are not zero");
        Self {
            qps: count(100),
            burst: count(500),
            max_workers: count(100),
            update_interval: Duration::from_millis(500),
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name} is {value:?}, but must be {expected}")]
pub struct SettingsError {
    name: String,
    value: String,
    expected: &'static str,
}

impl Settings {
    /// `None` if status is off.
    pub fn from_env(get: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, SettingsError> {
        if read(&get, "ENABLE_STATUS", "true or false", go_bool)? != Some(true) {
            return Ok(None);
        }
        let count = |name| read(&get, name, "a whole number above 0", |text| text.parse().ok());
        let interval =
            |text: &str| humantime::parse_duration(text).ok().filter(|d| *d <= Duration::from_hours(1));
        let defaults = Self::default();
        Ok(Some(Self {
            qps: count("STATUS_QPS")?.unwrap_or(defaults.qps),
            burst: count("STATUS_BURST")?.unwrap_or(defaults.burst),
            max_workers: count("STATUS_MAX_WORKERS")?.unwrap_or(defaults.max_workers),
            update_interval: read(
                &get,
                "STATUS_UPDATE_INTERVAL",
                "a duration such as 500ms, of at most 1h",
                interval,
            )?
            .unwrap_or(defaults.update_interval),
        }))
    }
}

fn read<T>(
    get: &impl Fn(&str) -> Option<String>,
    suffix: &str,
    expected: &'static str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, SettingsError> {
    let names = ["ROLLCALL", "PILOT"].map(|prefix| format!("{prefix}_{suffix}"));
    let set = names.into_iter().find_map(|name| Some((get(&name).filter(|value| !value.is_empty())?, name)));
    set.map(|(value, name)| parse(value.trim()).ok_or(SettingsError { name, value, expected })).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(env: &[(&str, &str)]) -> Result<Option<Settings>, SettingsError> {
        Settings::from_env(|name| {
            env.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned())
        })
    }

    #[test]
    fn status_is_off_unless_switched_on_in_one_of_gos_spellings() {
        assert_eq!(settings(&[]), Ok(None));
        for on in ["1", "t", "T", "true", "True", "TRUE"] {
            assert_eq!(settings(&[("PILOT_ENABLE_STATUS", on)]), Ok(Some(Settings::default())), "{on}");
        }
        let error = settings(&[("PILOT_ENABLE_STATUS", "yes")]).unwrap_err();
        assert_eq!(error.to_string(), r#"PILOT_ENABLE_STATUS is "yes", but must be true or false"#);
    }

    #[test]
    fn our_names_win_over_istios() {
        assert_eq!(settings(&[("ROLLCALL_ENABLE_STATUS", "0"), ("PILOT_ENABLE_STATUS", "1")]), Ok(None));
        let env = [
            ("ROLLCALL_ENABLE_STATUS", ""),
            ("PILOT_ENABLE_STATUS", "1"),
            ("PILOT_STATUS_QPS", "5"),
            ("ROLLCALL_STATUS_QPS", "7"),
            ("PILOT_STATUS_UPDATE_INTERVAL", "1.5s"),
        ];
        let tuned = settings(&env).unwrap().unwrap();
        assert_eq!((tuned.qps.get(), tuned.update_interval), (7, Duration::from_millis(1500)));
    }
}

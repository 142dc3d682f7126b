//! The flags of the commands that run until they are stopped.

use crate::logging;

#[derive(clap::Args)]
#[group(id = "logs")]
pub(super) struct Args {
    /// How to write logs
    #[arg(long, env = "ROLLCALL_LOG_FORMAT", value_enum, default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
    /// One of error, warn, info, debug and trace, or a filter such as info,kube=debug
    #[arg(long, env = "ROLLCALL_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: String,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Args {
    pub(super) fn init(&self) -> anyhow::Result<()> {
        logging::init(self.log_format == LogFormat::Json, &self.log_level)
    }
}

//! `--monitor`.

use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};
use tinsmith::train::callbacks::{Callback, Run};

/// Checks the score's name before the stock callbacks do, since they speak of their own options and not of flags.
pub struct Watched {
    pub score: String,
    pub has_validation: bool,
}

impl Callback for Watched {
    fn on_train_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        let reason = match run.mode(&self.score) {
            None => format!(
                "it is no score that is known to be better high or low; name `loss` or one of the metrics {}, with \
                 `val_` before it for the validation data. --metrics chooses others",
                run.metric_names().unwrap_or_default()
            ),
            Some(_) if self.score.starts_with("val_") && !self.has_validation => {
                "it needs --validation-data or --validation-split".into()
            }
            Some(_) => return Ok(()),
        };
        Err(Error::new(ErrorKind::Argument, format!("--monitor {}", self.score), reason))
    }
}

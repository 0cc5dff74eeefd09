//! Jinja as `transformers` sets it up for chat templates.

use std::fmt::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use chrono::DateTime;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value};

const NAME: &str = "the template";
/// A template comes with a download, so one that never ends is stopped. A message takes a few hundred of these steps.
const MOST_STEPS: u64 = 20_000_000;
/// 26 July 2024, which Llama 3's templates show where there is no clock. A run's data must be the same when it resumes.
const TRAINING_DAY: i64 = 1_721_952_000;

/// A template that has been parsed.
#[derive(Clone)]
pub(super) struct Jinja(Environment<'static>);

impl Jinja {
    pub fn parse(source: &str) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_fuel(Some(MOST_STEPS));
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", |format: &str| {
            strftime(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64), format)
        });
        environment.add_template_owned(NAME, without_generation_tags(&source.replace("\r\n", "\n")))?;
        Ok(Self(environment))
    }

    /// The same template, for which it is always [`TRAINING_DAY`].
    pub fn on_training_day(&self) -> Self {
        let mut environment = self.0.clone();
        environment.add_function("strftime_now", |format: &str| strftime(TRAINING_DAY, format));
        Self(environment)
    }

    pub fn render(&self, variables: Value) -> Result<String, Error> {
        self.0.get_template(NAME)?.render(variables)
    }
}

fn raise_exception(message: String) -> Result<String, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message))
}

/// In UTC.
fn strftime(seconds: i64, format: &str) -> Result<String, Error> {
    let (now, mut text) = (DateTime::from_timestamp(seconds, 0).unwrap_or_default(), String::new());
    match write!(text, "{}", now.format(format)) {
        Ok(()) => Ok(text),
        Err(_) => raise_exception(format!("{format:?} is not a format of dates")),
    }
}

/// `transformers` adds a block, `generation`, that only marks its text. Another block takes its place, so that the white
/// space around it is trimmed as before.
fn without_generation_tags(source: &str) -> String {
    let replace = |piece: &str| {
        let tag = piece.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        match tag {
            Some("generation") => piece.replacen("generation", "with", 1),
            Some("endgeneration") => piece.replacen("endgeneration", "endwith", 1),
            _ => piece.into(),
        }
    };
    Vec::from_iter(source.split("{%").map(replace)).join("{%")
}

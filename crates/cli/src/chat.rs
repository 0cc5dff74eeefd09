//! `tinsmith chat`.

use std::io::{IsTerminal, Write, stderr, stdin};
use std::time::Instant;

use tinsmith::models::{Chat, LanguageModel};
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};

use crate::language::{Changes, Choosing, Printer, tell_stop};
use crate::output::tell;
use crate::pretrained::Model;
use crate::progress::tell_rate;

#[derive(clap::Args)]
pub struct Arguments {
    /// Instructions, which go before the conversation as a system turn
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// The most tokens in each answer
    #[arg(long, value_name = "N", default_value_t = 1024)]
    max_new_tokens: usize,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    choosing: Choosing,
    #[command(flatten)]
    pub model: Model,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (sampling, source) = (arguments.choosing.sampling()?, arguments.changes.apply(arguments.model.open()?)?);
    let reason = "it has no chat template; name an instruct model, or continue a text with `tinsmith generate`";
    let no_template = || Error::new(ErrorKind::Argument, "the model", reason);
    if !source.has_chat_template()? {
        return Err(no_template());
    }
    let (tokenizer, model) = source.tokenizer_beside(|| arguments.model.load::<LanguageModel>(&source))?;
    let template = source.chat_template(&tokenizer)?.ok_or_else(no_template)?;
    let mut chat = arguments.system.iter().fold(Chat::new(&model, &template), Chat::system);
    let (is_typed, mut printer) = (stdin().is_terminal(), Printer::default());
    if is_typed {
        tell("Each line is a message. /clear starts again, and /exit or Ctrl-D ends the chat.");
    }
    while let Some(line) = next_line(is_typed)? {
        match line.trim() {
            "" => {}
            "/exit" => break,
            "/clear" => chat.clear(),
            _ => {
                let started = Instant::now();
                let reply = chat.reply(&line, arguments.max_new_tokens, &sampling, |piece| printer.print(piece));
                let reply = reply.and_then(|reply| printer.print("\n").map(|()| reply));
                match printer.unless_closed(reply) {
                    Ok(None) => break,
                    Ok(Some(reply)) => {
                        tell_stop(Some(reply.stop), model.config().max_length);
                        tell_rate(reply.tokens.len(), "tokens", started);
                    }
                    // Someone who types can go on with a shorter message, but a script's later lines would make no sense.
                    Err(error) if is_typed && error.kind() == ErrorKind::Argument => {
                        tell(format_args!("error: {}. /clear starts again", error.message()));
                    }
                    Err(error) => return Err(error),
                }
            }
        }
    }
    Ok(())
}

fn next_line(is_typed: bool) -> Result<Option<String>> {
    if is_typed {
        _ = write!(stderr(), "\n> ");
    }
    let line = stdin().lines().next().transpose().map_err(|error| Error::new(ErrorKind::Io, "stdin", error))?;
    Ok(line.map(|line| line.trim_start_matches('\u{feff}').into()))
}

//! `tinsmith generate`.

use std::io::{IsTerminal, stderr, stdout};
use std::time::Instant;

use tinsmith::models::{Chat, ChatTemplate, LanguageModel, ModelKind, Pretrained, Sampling, Stop, T5, Tokenizer};
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};

use crate::language::{Changes, Choosing, Printer, tell_stop};
use crate::output::tell;
use crate::pretrained::Model;
use crate::progress::tell_rate;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to ask a model that has a chat template, or the text for any other to continue. T5 answers it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// Instructions, which go before the prompt as a system turn
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "raw")]
    system: Option<String>,
    /// Continue the prompt as typed, with no chat template
    #[arg(long)]
    raw: bool,
    /// The most tokens to add
    #[arg(long, value_name = "N", default_value_t = 50)]
    max_new_tokens: usize,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    choosing: Choosing,
    #[command(flatten)]
    pub model: Model,
}

/// How many tokens were made, and why no more were.
type Made = (usize, Option<Stop>);

pub fn run(arguments: &Arguments) -> Result<()> {
    let (sampling, source) = (arguments.choosing.sampling()?, arguments.changes.apply(arguments.model.open()?)?);
    if arguments.system.is_some() && !source.has_chat_template()? {
        return Err(Error::new(ErrorKind::Argument, "--system", "this model has no chat template, and so no turns"));
    }
    if source.kind() == ModelKind::EncoderDecoder {
        return arguments.run_t5(&source, &source.tokenizer()?, &sampling);
    }
    let (tokenizer, model) = source.tokenizer_beside(|| arguments.model.load::<LanguageModel>(&source))?;
    let template = if arguments.raw { None } else { source.chat_template(&tokenizer)? };

    let (started, mut printer) = (Instant::now(), Printer::default());
    let made = match &template {
        Some(template) => arguments.answer(&model, template, &sampling, &mut printer),
        None => arguments.continue_text(&model, &tokenizer, &sampling, &mut printer),
    };
    end_line(&made);
    let Some((count, stop)) = printer.unless_closed(made)? else { return Ok(()) };
    // A text that is only continued has no end of its own to miss.
    tell_stop(stop.filter(|&stop| template.is_some() || stop == Stop::ContextFull), model.config().max_length);
    tell_rate(count, "tokens", started);
    Ok(())
}

/// Stdout has the continuation and nothing more, so it is stderr that ends the line. An error must start its own line in
/// a log of both, too.
fn end_line(made: &Result<Made>) {
    if made.is_err() || stdout().is_terminal() && stderr().is_terminal() {
        tell("");
    }
}

impl Arguments {
    fn run_t5(&self, source: &Pretrained, tokenizer: &Tokenizer, sampling: &Sampling) -> Result<()> {
        let (prompt, usual) = (tokenizer.encode_whole(&self.prompt)?, tokenizer.max_length());
        if let ([end], [.., before, last]) = (&tokenizer.encode_whole("")?[..], &prompt[..])
            && [before, last] == [end; 2]
        {
            tell("note: the tokenizer adds an end token and the prompt ends with one too, so the model sees it twice");
        }
        if prompt.len() > usual {
            tell(format_args!(
                "note: the prompt has {} tokens, and the model was trained on at most {usual}",
                prompt.len()
            ));
        }
        let model = self.model.load::<T5>(source)?;
        let (started, mut printer, mut count) = (Instant::now(), Printer::default(), 0);
        let mut generation = model.generate(&prompt, self.max_new_tokens, sampling)?;
        let tokens = generation.by_ref().inspect(|_| count += 1);
        let printed = tokenizer.stream(&[], tokens).try_for_each(|piece| printer.print(&piece?));
        let made = printed.map(|()| (count, generation.stop()));
        end_line(&made);
        let Some((count, stop)) = printer.unless_closed(made)? else { return Ok(()) };
        tell_stop(stop, count + 1);
        tell_rate(count, "tokens", started);
        Ok(())
    }

    fn answer(
        &self,
        model: &LanguageModel,
        template: &ChatTemplate,
        sampling: &Sampling,
        printer: &mut Printer,
    ) -> Result<Made> {
        if template.has_markers(&self.prompt) {
            tell("note: the prompt has special tokens, and the chat template adds its own; --raw takes it as typed");
        }
        let mut chat = self.system.iter().fold(Chat::new(model, template), Chat::system);
        let reply = chat.reply(&self.prompt, self.max_new_tokens, sampling, |piece| printer.print(piece))?;
        Ok((reply.tokens.len(), Some(reply.stop)))
    }

    fn continue_text(
        &self,
        model: &LanguageModel,
        tokenizer: &Tokenizer,
        sampling: &Sampling,
        printer: &mut Printer,
    ) -> Result<Made> {
        let (prompt, mut count) = (tokenizer.encode_whole(&self.prompt)?, 0);
        if let ([start], [first, second, ..]) = (&tokenizer.encode_whole("")?[..], &prompt[..])
            && [first, second] == [start; 2]
        {
            tell(
                "note: the tokenizer adds a start token and the prompt begins with one too, so the model sees it twice",
            );
        }
        let mut generation = model.generate(&prompt, self.max_new_tokens, sampling)?;
        let tokens = generation.by_ref().inspect(|_| count += 1);
        tokenizer.stream(&prompt, tokens).try_for_each(|piece| printer.print(&piece?))?;
        Ok((count, generation.stop()))
    }
}

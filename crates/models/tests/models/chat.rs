//! Templates and conversations, against what `make_chat.py` had `transformers` compute.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use tinsmith_models::layers::tensor::{Error, ErrorKind, Result};
use tinsmith_models::{Chat, ChatTemplate, LanguageModel, Message, Pretrained, Sampling, Stop};
use tinsmith_tests::Processor;

use crate::fixture;

fn expected() -> Value {
    serde_json::from_slice(&fs::read(fixture("chat/expected.json")).unwrap()).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// The checkpoint's settings and tokenizer, with a template in either file, or in both, or in neither.
fn with_templates(in_own_file: Option<&str>, in_settings: &Value) -> Result<Option<ChatTemplate>> {
    let (from, copy) = (fixture("chat/model"), TempDir::new()?);
    for name in ["config.json", "tokenizer.json"] {
        fs::copy(from.join(name), copy.path().join(name))?;
    }
    let settings = json!({ "chat_template": in_settings, "bos_token": { "content": "<s>" } });
    fs::write(copy.path().join("tokenizer_config.json"), settings.to_string())?;
    fs::write(copy.path().join("special_tokens_map.json"), r#"{"eos_token": "</s>"}"#)?;
    in_own_file.map_or(Ok(()), |template| fs::write(copy.path().join("chat_template.jinja"), template))?;
    let source = Pretrained::open(&copy)?;
    source.chat_template(&source.tokenizer()?)
}

fn template(source: &str) -> Result<ChatTemplate> {
    Ok(with_templates(Some(source), &Value::Null)?.unwrap())
}

fn instruct_model() -> Result<(LanguageModel, ChatTemplate)> {
    let source = Pretrained::open(fixture("chat/model"))?;
    Ok((source.load()?.model, source.chat_template(&source.tokenizer()?)?.unwrap()))
}

#[test]
fn a_template_from_either_file_gives_the_tokens_of_transformers_with_one_start_token() -> Result<()> {
    let expected = expected();
    let makers = [Message::system, Message::user, Message::assistant, Message::user];
    let messages = makers.iter().zip(0..).map(|(make, at)| make(text(&expected["conversation"][at]["content"])));
    let messages = Vec::from_iter(messages);
    for (name, case) in expected["templates"].as_object().unwrap() {
        let source = text(&case["template"]);
        let named = json!([{ "name": "tool_use", "template": "other" }, { "name": "default", "template": source }]);
        let from_windows = source.replace('\n', "\r\n");
        let places =
            [(Some(source), json!("other")), (Some(&from_windows), Value::Null), (None, json!(source)), (None, named)];
        for (in_own_file, in_settings) in places {
            let tokens = with_templates(in_own_file, &in_settings)?.unwrap().encode(&messages)?;
            assert_eq!(json!(tokens), case["tokens"], "{name}");
            assert!(tokens[0] == 1 && !tokens[1..].contains(&1));
        }
    }
    assert!(with_templates(None, &Value::Null)?.is_none());
    Ok(())
}

#[test]
fn a_template_that_refuses_is_broken_or_never_ends_is_an_error() -> Result<()> {
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    let expected = expected();
    let cases = [
        (text(&expected["templates"]["strict"]["template"]), "Roles must alternate"),
        ("{% if %}", "chat_template.jinja: chat template: syntax error"),
        ("{{ strftime_now('%Q') }}", "not a format of dates"),
        ("{% include 'config.json' %}", "not found"),
        (endless, "fuel"),
    ];
    for (source, words) in cases {
        let error = template(source).and_then(|template| template.encode(&[Message::assistant("No.")])).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
    assert!(with_templates(None, &json!([{ "name": "rag" }])).unwrap_err().message().contains("`default`"));
    let dated = template("{{ 'a' if strftime_now('%Y') | int > 2024 }}")?;
    assert_eq!(dated.encode(&[])?, template("a")?.encode(&[])?);
    Ok(())
}

#[test]
fn a_chat_keeps_its_cache_and_answers_as_without_one() {
    let expected = expected();
    for processor in [Processor::Cpu, Processor::Gpu] {
        processor.test(|_| {
            let (model, template) = instruct_model()?;
            let (mut chat, mut stops, mut read) =
                (Chat::new(&model, &template).system(text(&expected["system"])), vec![], 0);
            for turn in 0..3 {
                let mut shown = String::new();
                let reply = chat.reply(text(&expected["questions"][turn]), 16, &Sampling::greedy(), |piece| {
                    shown += piece;
                    Ok(())
                })?;
                assert_eq!([&shown, &reply.text], [text(&expected["answers"][turn]); 2]);
                assert!(reply.cached_tokens >= read, "{reply:?}");
                read = template.encode(chat.messages().split_last().unwrap().1)?.len();
                stops.push(reply.stop);
            }
            assert!(stops.contains(&Stop::EndOfText));

            chat.clear();
            let again = chat.reply(text(&expected["questions"][0]), 16, &Sampling::greedy(), |_| Ok(()))?;
            assert!(again.text == expected["answers"][0] && again.cached_tokens > 30 && chat.messages().len() == 3);
            Ok(())
        });
    }
}

#[test]
fn a_cache_follows_a_template_that_rewrites_earlier_turns_and_grows_on_the_way() -> Result<()> {
    let (model, template) = (instruct_model()?.0, template(text(&expected()["templates"]["strict"]["template"]))?);
    let (mut chat, mut longest) = (Chat::new(&model, &template).system("Be brief."), 0);
    for question in ["Is it far? ".repeat(9), "How far? ".repeat(9), "By ship? ".repeat(9)] {
        let reply = chat.reply(&question, 12, &Sampling::greedy(), |_| Ok(()))?;
        let prompt = template.encode(chat.messages().split_last().unwrap().1)?;
        assert_eq!(reply.tokens, model.generate(&prompt, 12, &Sampling::greedy())?.collect::<Result<Vec<_>>>()?);
        longest = prompt.len();
    }
    assert!(longest > 256);
    Ok(())
}

#[test]
fn a_turn_that_fails_leaves_the_conversation_as_it_was() -> Result<()> {
    let (expected, (model, template)) = (expected(), instruct_model()?);
    let (mut chat, greedy) = (Chat::new(&model, &template).system(text(&expected["system"])), Sampling::greedy());
    chat.reply(text(&expected["questions"][0]), 16, &greedy, |_| Ok(()))?;
    let error = chat.reply(&"a".repeat(400), 16, &greedy, |_| Ok(())).unwrap_err();
    assert!(error.message().contains("leave no room"), "{error}");
    let question = text(&expected["questions"][1]);
    chat.reply(question, 16, &greedy, |_| Err(Error::new(ErrorKind::Io, "stdout", "closed"))).unwrap_err();
    assert_eq!(chat.reply(question, 16, &greedy, |_| Ok(()))?.text, expected["answers"][1]);
    Ok(())
}

#[test]
fn a_seed_draws_the_same_tokens_on_both_devices() {
    let sampling = |seed| Sampling::temperature(1.5).repetition_penalty(1.2).seed(seed);
    let drawn = || -> Result<Vec<Vec<u32>>> {
        let model: LanguageModel = Pretrained::open(fixture("decoders/llama"))?.load()?.model;
        let ways = [sampling(1), sampling(2).top_k(9), sampling(3).top_p(0.8)];
        ways.iter().map(|sampling| model.generate(&[1, 9], 12, sampling)?.collect()).collect()
    };
    let on_cpu = drawn().unwrap();
    assert_eq!(on_cpu.concat().len(), 36);
    Processor::Gpu.test(|_| drawn().map(|on_gpu| assert_eq!(on_gpu, on_cpu)));
}

#[test]
fn no_piece_of_text_ends_within_a_character() -> Result<()> {
    for name in ["chat/model", "gpt2"] {
        let tokenizer = Pretrained::open(fixture(name))?.tokenizer()?;
        let (prompt, rest) = (tokenizer.encode_whole("a")?, " ship\n⛵ď🦀 sails");
        let tokens = tokenizer.encode_whole(&format!("a{rest}"))?.split_off(prompt.len());
        let pieces =
            |count| tokenizer.stream(&prompt, tokens[..count].iter().copied().map(Ok)).collect::<Result<Vec<_>>>();
        assert_eq!(pieces(tokens.len())?, Vec::from_iter(rest.chars().map(String::from)), "{name}");
        assert_eq!(pieces(13)?.concat().trim_end_matches('\u{fffd}'), " ship\n⛵ď", "{name}");
    }
    Ok(())
}

#[test]
fn an_answer_is_learned_after_the_prompt_that_it_would_be_generated_after() -> Result<()> {
    // As Mistral's: the system's text goes into the last turn, and only if that is a question.
    let moving = template(
        "{% for m in messages[1:] %}{% if m.role == 'user' %}[{{ messages[0].content if loop.last }}{{ m.content }}]\
        {% else %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}",
    )?;
    let before = [Message::system("the cat"), Message::user("is it far")];
    let (tokens, start) = moving.encode_answered(&before, &Message::assistant("no"))?;
    assert_eq!(tokens[..start], moving.encode(&before)?);
    assert_eq!(tokens, template("[the catis it far] no{{ eos_token }}")?.encode(&before)?);

    let forgetful = template("{% for m in messages %}{{ m.content.split('</think>')[-1] }}.{% endfor %}")?;
    let error = forgetful.encode_answered(&before, &Message::assistant("<think>a long way</think>no")).unwrap_err();
    assert!(error.message().contains("its thoughts"), "{error}");
    Ok(())
}

#[test]
fn training_data_does_not_change_with_the_date() -> Result<()> {
    let [dated, fixed] = ["{{ strftime_now('%d %b %Y') }}", "26 Jul 2024"]
        .map(|date| template(&format!("{date}{{{{ messages[0].content }}}}")));
    let answer = Message::assistant("no");
    assert_eq!(dated?.encode_answered(&[], &answer)?, fixed?.encode_answered(&[], &answer)?);
    Ok(())
}

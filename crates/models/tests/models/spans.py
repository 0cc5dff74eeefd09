"""The spans that the pipelines of `transformers` find, as the rows that `tinsmith classify` should write."""

from typing import Any

import transformers as hf

Row = list[Any]


def limit_length(pipeline: Any) -> None:
    """Some tokenizers do not say how much their model takes."""
    tokenizer = pipeline.tokenizer
    tokenizer.model_max_length = min(tokenizer.model_max_length, pipeline.model.config.max_position_embeddings)


def entities(source: str, texts: list[str]) -> list[Row]:
    pipeline: Any = hf.pipeline("token-classification", source, aggregation_strategy="simple", device="cpu")
    limit_length(pipeline)
    rows = []
    for line, text in enumerate(texts, 1):
        for found in pipeline(text, stride=min(128, pipeline.tokenizer.model_max_length // 4)):
            start, end = found["start"], found["end"]
            rows.append([line, start, end, text[start:end], found["entity_group"], round(float(found["score"]), 7)])
    return rows


def answers(source: str, pairs: list[tuple[str, str]]) -> list[Row]:
    if not hf.__version__.startswith("4."):
        raise SystemExit("this needs transformers 4.57, since version 5 has no pipeline for answers")
    make: Any = hf.pipeline
    pipeline = make("question-answering", source, device="cpu")
    limit_length(pipeline)
    found = [pipeline(question=question, context=context) for question, context in pairs]
    return [[line, it["start"], it["end"], it["answer"], round(it["score"], 7)] for line, it in enumerate(found, 1)]

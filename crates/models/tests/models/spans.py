"""The spans that the pipelines of `transformers` find, as the rows that `tinsmith classify` should write."""

from typing import Any

import transformers as hf

Row = list[Any]


def entities(source: str, texts: list[str]) -> list[Row]:
    pipeline: Any = hf.pipeline("token-classification", source, aggregation_strategy="simple", device="cpu")
    tokenizer, positions = pipeline.tokenizer, pipeline.model.config.max_position_embeddings
    tokenizer.model_max_length = min(tokenizer.model_max_length, positions)
    rows = []
    for line, text in enumerate(texts, 1):
        for found in pipeline(text, stride=min(128, tokenizer.model_max_length // 4)):
            start, end = found["start"], found["end"]
            rows.append([line, start, end, text[start:end], found["entity_group"], round(float(found["score"]), 7)])
    return rows

"""Text from a language model."""

import secrets
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypedDict, Unpack

from tinsmith import _native
from tinsmith._texts import Bits, Floats, Folder, anchored, require_at_least, strings


class GenerateOptions(TypedDict, total=False):
    """The keywords of a call to a `TextGenerator`."""

    system: str | None
    max_new_tokens: int
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float
    seed: int | None


class TextGenerator:
    """A language model that stays loaded, from a Hugging Face name, a folder or a GGUF file. Call it with prompts.

    `adapter` is a LoRA adapter's folder, and `quantize` rounds the weights to 4 or 8 bits. With `raw`, prompts are
    continued as they are, with no chat template.
    """

    def __init__(
        self,
        model: Folder,
        *,
        adapter: Folder | None = None,
        quantize: Bits | None = None,
        raw: bool = False,
        precision: Floats | None = None,
        device: str | None = None,
    ) -> None:
        self._native = _native.Generator(model, adapter, quantize, raw, precision, device)
        adapter = None if adapter is None else anchored(adapter)
        self._again = partial(
            type(self), anchored(model), adapter=adapter, quantize=quantize, raw=raw, precision=precision, device=device
        )

    def __reduce__(self) -> tuple[Callable[[], "TextGenerator"], tuple[()]]:
        """A pickle or a copy holds the arguments, and loads the model again."""
        return self._again, ()

    def __call__(
        self,
        prompts: Iterable[str],
        *,
        system: str | None = None,
        max_new_tokens: int = 50,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
    ) -> list[str]:
        """The new text for each prompt. It is greedy unless `temperature`, `top_k` or `top_p` is given.

        Prompt `n` draws with `seed + n`.
        """
        require_at_least(0, max_new_tokens=max_new_tokens, top_k=top_k, seed=seed)
        settings = {
            "system": system,
            "max_new_tokens": max_new_tokens,
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "repetition_penalty": repetition_penalty,
            "seed": secrets.randbits(64) if seed is None else seed,
        }
        return self._native.generate(strings("prompts", prompts), settings)


def generate(
    model: Folder,
    prompts: Iterable[str],
    *,
    adapter: Folder | None = None,
    quantize: Bits | None = None,
    raw: bool = False,
    precision: Floats | None = None,
    device: str | None = None,
    **options: Unpack[GenerateOptions],
) -> list[str]:
    """Loads a `TextGenerator`, and calls it once: the answer to each prompt, or its continuation."""
    prompts = strings("prompts", prompts)
    generator = TextGenerator(model, adapter=adapter, quantize=quantize, raw=raw, precision=precision, device=device)
    return generator(prompts, **options)

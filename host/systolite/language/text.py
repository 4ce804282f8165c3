"""Turns text and chats into tokens, and tokens back into text."""

import datetime
import json
from collections.abc import Mapping, Sequence
from typing import NoReturn

import jinja2
import tokenizers
from jinja2.sandbox import ImmutableSandboxedEnvironment

from systolite_hdl.errors import SystoliteError

from ..names import printable
from ..runtime.program import Vocabulary

Message = Mapping[str, str]
"""A ``role``, such as ``user``, and its ``content``."""


class Tokeniser:
    def __init__(self, vocabulary: Vocabulary, name: str) -> None:
        self._vocabulary, self._name = vocabulary, name
        try:
            settings = json.loads(vocabulary.tokeniser) | {"truncation": None, "padding": None}
            self._tokeniser = tokenizers.Tokenizer.from_str(json.dumps(settings))
        except Exception as error:  # It raises nothing more exact.
            raise SystoliteError(f"tokenizer.json of {name} cannot be read: {error}") from None
        self.has_template = bool(vocabulary.chat_template)
        self.ends = vocabulary.ends

    def tokens(self, text: str, *, special: bool = False) -> list[int]:
        """With ``special``, it adds any token that the model's texts start with."""
        text = text.encode(errors="replace").decode()  # A shell can pass bytes that are no text.
        return self._tokeniser.encode(text, add_special_tokens=special).ids

    def text(self, tokens: Sequence[int]) -> str:
        return self._tokeniser.decode(list(tokens), skip_special_tokens=True)

    def chat(self, messages: Sequence[Message]) -> list[int]:
        """Up to where the reply starts. A template is the model's own, so it runs in a sandbox."""

        def refuse(cause: str) -> NoReturn:
            raise jinja2.TemplateError(cause)

        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **options)
        try:
            text = jinja.from_string(self._vocabulary.chat_template).render(
                self._vocabulary.special,
                messages=messages,
                add_generation_prompt=True,
                raise_exception=refuse,
                strftime_now=datetime.datetime.now().strftime,
            )
        except (jinja2.TemplateError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            cause = printable(str(error)[:200])
            raise SystoliteError(f"the chat template of {self._name} fails: {cause}") from None
        return self.tokens(text)

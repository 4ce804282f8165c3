"""What a language model's program holds besides its image."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """All that it takes to turn text into tokens, and back."""

    tokeniser: str = field(repr=False)
    """The text of ``tokenizer.json``."""
    chat_template: str = field(repr=False)
    special: dict[str, str]
    """The tokens that a chat template may ask for, such as ``eos_token``."""
    ends: tuple[int, ...]
    """The tokens that end a reply."""

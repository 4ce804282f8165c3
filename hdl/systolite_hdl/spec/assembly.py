"""Instructions as text: one a line, as ``mnemonic name=value ...``, with ``;`` comments."""

import dataclasses
from enum import Enum
from typing import Any

from ..errors import SystoliteError
from .config import Config
from .encoding import encode, mnemonic
from .isa import INSTRUCTIONS, Instruction

_FORMS = {mnemonic(form): form for form in INSTRUCTIONS}


def format_instruction(instruction: Instruction) -> str:
    """Operands that have their default values are left out."""
    words = [mnemonic(instruction)]
    for field in dataclasses.fields(instruction):
        value = getattr(instruction, field.name)
        if value != field.default:
            text = value.name.lower() if isinstance(value, Enum) else int(value)
            words.append(f"{field.name}={text}")
    return " ".join(words)


def assemble(text: str, config: Config) -> bytes:
    """Machine code for a listing, such as one that ``systolite disasm`` printed."""
    code = bytearray()
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), start=1):
        if words := line.partition(";")[0].lower().replace(",", " ").split():
            try:
                code += encode([_parse(words[0], words[1:])], config)
            except SystoliteError as error:
                raise SystoliteError(f"line {number}: {error}") from None
    return bytes(code)


def _parse(name: str, words: list[str]) -> Instruction:
    if name not in _FORMS:
        raise SystoliteError(f"{name!r} is no instruction. They are {', '.join(_FORMS)}.")
    fields = {field.name: field for field in dataclasses.fields(_FORMS[name])}
    operands: dict[str, Any] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if key not in fields or not equals or key in operands:
            takes = f"name=value, once each, for {', '.join(fields)}" if fields else "no operands"
            raise SystoliteError(f"cannot use {word!r}: {name} takes {takes}.")
        names = {each.name.lower(): each for each in fields[key].metadata["kind"].names}
        try:
            operands[key] = names[value] if names else int(value, 0)
        except (KeyError, ValueError):
            wanted = f"one of {', '.join(names)}" if names else "a whole number"
            raise SystoliteError(f"{key} is {value!r}, but must be {wanted}.") from None
    required = [key for key, field in fields.items() if field.default is dataclasses.MISSING]
    if missing := [key for key in required if key not in operands]:
        raise SystoliteError(f"{name} also needs {', '.join(missing)}.")
    return _FORMS[name](**operands)

"""Ways to damage a file. Each takes a ``random.Random``, so a seed repeats it."""

import copy
import io
import json
import math
import zipfile

ODD_INTEGERS = [0, 0, 1, -1, -1, 2, 3, -2, 7, 127, 255, -129, 1000, 1 << 16, 1 << 20, 1 << 24]
ODD_INTEGERS += [1 << 30, (1 << 31) - 1, -(1 << 31), 1 << 32, 1 << 40, (1 << 63) - 1, -(1 << 63)]
ODD_FLOATS = [0.0, -0.0, -1.0, 0.5, 1e-45, 1e-30, 1e-9, 1e9, 1e30, 3e38, math.inf, -math.inf]
ODD_FLOATS += [math.nan]
_WRONG_TYPES = [None, True, "", "x", "\ud800", 1.5, [], [[]], [0], {}, {"x": 0}, 10**30, 10**400]


def damaged(data, rng):
    """With a bit flipped, a few bytes overwritten, or its end cut off."""
    if not data:
        return data
    at = rng.randrange(len(data))
    patch = rng.choice([bytes([data[at] ^ 1 << rng.randrange(8)]), b"\0", b"\xff" * 4, b"\x7f"])
    return data[:at] + patch + data[at + len(patch) :] if rng.random() < 0.95 else data[:at]


def odd_number(old, rng):
    """One of the same type, which is extreme or only a little wrong."""
    if isinstance(old, float):
        return rng.choice([*ODD_FLOATS, -old, old * 1000, old / 1000])
    return rng.choice(ODD_INTEGERS if rng.random() < 0.7 else [old + 1, old - 1, 2 * old, -old])


def members_of(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def packed(members):
    """A zip archive with sound checksums, so that damage to a member reaches its reader."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for member in members.items():
            archive.writestr(*member)
    return file.getvalue()


def changed_json(text, rng):
    """With one value huge, negative, of the wrong type, doubled, another's or missing."""
    root = json.loads(text)
    places = {}  # By their keys, so that a long table is chosen no more often than a lone number.
    for path, holder, key in _places(root, ()):
        places.setdefault(path, []).append((holder, key))
    alike = rng.choice(list(places.values()))
    holder, key = rng.choice(alike)
    old, chance = holder[key], rng.random()
    if chance < 0.1:
        del holder[key]
    elif chance < 0.25:
        other, its_key = rng.choice(alike)
        holder[key] = copy.deepcopy(other[its_key])
    elif chance < 0.85 and isinstance(old, int | float) and abs(old) < 1e300:
        holder[key] = not old if isinstance(old, bool) else odd_number(old, rng)
    elif chance < 0.6 and isinstance(old, list):
        holder[key] = rng.choice([old * 2, old[::-1], old[1:], [*old, 1]])
    elif chance < 0.6 and isinstance(old, str):
        holder[key] = damaged(old.encode(errors="replace"), rng).decode(errors="replace")
    else:
        holder[key] = rng.choice(_WRONG_TYPES)
    return json.dumps(root).encode()


def _places(holder, path):
    is_list = isinstance(holder, list)
    for key, value in enumerate(holder) if is_list else holder.items():
        own = (*path, "[]" if is_list else key)
        yield own, holder, key
        if isinstance(value, list | dict):
            yield from _places(value, own)

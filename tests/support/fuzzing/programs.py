"""A released program's file, damaged, then opened, listed and run."""

import functools
import json
from pathlib import Path

import systolite
from support.damage import changed_json, damaged, members_of, packed

RELEASED = sorted((Path(__file__).parents[2] / "released").glob("*.systolite"))


@functools.cache
def _members(path):
    return members_of(path.read_bytes())


def _with_damaged_code(members, rng):
    """Most of an image is weights, and any bytes will do for those."""
    header, image = json.loads(members["program.json"]), members["image.bin"]
    runs = [step for step in header["steps"] if "start" in step]
    if not runs:
        return damaged(image, rng)
    run = rng.choice(runs)
    start, end = (run[key] - header["image_address"] for key in ("start", "end"))
    code = damaged(image[start:end], rng).ljust(end - start, b"\0")[: end - start]
    return image[:start] + code + image[end:]


def damaged_program(path, rng):
    members, chance = dict(_members(path)), rng.random()
    if chance < 0.03:
        return damaged(path.read_bytes(), rng)
    if chance < 0.1:
        name = rng.choice(list(members))
        return packed(members | {name: damaged(members[name], rng)})
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        if chance < 0.35:
            members["image.bin"] = _with_damaged_code(members, rng)
        else:
            members["program.json"] = changed_json(members["program.json"], rng)
    return packed(members)


def trial(rng, folder):
    (path := folder / "damaged.systolite").write_bytes(damaged_program(rng.choice(RELEASED), rng))
    program = systolite.Program.load(path)
    program.disassemble().encode()
    if program.language and rng.random() < 0.8:
        list(systolite.generate(program, "A ferry", tokens=1, backend="model"))
    else:
        systolite.run(program, backend="model")

"""Tiny models, each compiled once."""

import functools

import pytest

import systolite
from support.checkpoints import Tiny
from systolite.language import sources


@pytest.fixture(scope="package", autouse=True)
def cache(tmp_path_factory):
    """Programs go to a folder of the tests' own. Simulators stay where they are."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setattr(sources, "cache_folder", lambda: folder)
        yield folder / "language"


@pytest.fixture(scope="package")
def folder_of(tmp_path_factory):
    return functools.cache(lambda kind: Tiny.of(kind).save(tmp_path_factory.mktemp(kind)))


@pytest.fixture(scope="package")
def program_of(folder_of):
    return functools.cache(
        lambda kind, config="8x8": systolite.compile(folder_of(kind), config=config)
    )

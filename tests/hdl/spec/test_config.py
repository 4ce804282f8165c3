import shlex

import pytest

from systolite_hdl.board.boards import BOARDS
from systolite_hdl.cores import parse_any
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import layout
from systolite_hdl.spec.isa import Transfer
from systolite_hdl.spec.training.config import TrainingConfig


@pytest.mark.parametrize("text", ["4x16", "4X16", " 4 x 16 ", "4×16"])
def test_sizes(text):
    config = Config.parse(text)
    assert (config.rows, config.cols, config.lanes, config.bus_bytes) == (4, 16, 8, 16)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("16x8,buffer_bytes=16384,bus_bytes=4", Config(rows=16, buffer_bytes=16384, bus_bytes=4)),
        (" rows = 4, cols=16,buffer_bytes=4_096", Config(rows=4, cols=16, buffer_bytes=4096)),
        ("8x8,compact=True", Config(compact=True, lanes=1)),
        ("8x8,format=bf16", Config(format="bf16", bus_bytes=16)),
        ("ulx3s-85f-16x16,rows=8", Config(**vars(Config.parse("ulx3s-85f-16x16")) | {"rows": 8})),
        ("lanes=4,sublanes=1", TrainingConfig(lanes=4, sublanes=1)),
        ("4x4,vector_memory_bytes=8192", TrainingConfig(lanes=4, vector_memory_bytes=8192)),
        ("train,bus_bytes=8", TrainingConfig(bus_bytes=8)),
    ],
)
def test_inline_settings(text, meant):
    assert parse_any(text) == type(meant).parse(text) == meant


@pytest.mark.parametrize(
    "config",
    [
        *Config.presets().values(),
        Config(rows=16, int4_weights=True, address_bits=20),
        Config(rows=2, format="fp16", arithmetic="a100", sums="fp16", bus_bytes=4),
        Config(format="int1", arithmetic="xor"),
        *(Config(rows=16, depthwise_rows=rows, lanes=n) for rows in (3, 9, 15) for n in (4, 8)),
        Config(rows=16, result_fifo_rows=256),
        Config(rows=16, compact=True),
        Config(rows=16, format="bf16"),
    ],
    ids=str,
)
def test_a_core_s_inline_text_gives_it_back_and_needs_no_quotes(config):
    text = config.inline()
    assert parse_any(text) == config
    assert shlex.quote(text) == text
    assert "=" in text


@pytest.mark.parametrize(
    ("text", "rates"),
    [
        ("8x8", (3, 4, 256)),
        ("8x8,depthwise_rows=6", (6, 8, 128)),
        ("16x16", (15, 16, 128)),
        ("16x16,depthwise_rows=3", (3, 8, 256)),
        ("16x16,compact=true", (3, 1, 256)),
        ("16x16,format=bf16", (3, 8, 256)),
        ("tpuv1", (3, 128, 4096)),
        ("icebreaker,rows=8", (3, 1, 16)),
    ],
)
def test_lanes_and_the_result_fifo_follow_depthwise_rows(text, rates):
    config = Config.parse(text)
    assert (config.depthwise_rows, config.lanes, config.result_fifo_rows) == rates


@pytest.mark.parametrize("settings", ["", ",lanes=4", ",result_fifo_rows=32", ",bus_bytes=8"])
def test_a_tensor_core_is_not_banked(settings):
    turned = Config.parse(f"16x16{settings}").with_format("bf16", None, None)
    assert turned == Config.parse(f"16x16{settings},format=bf16")


def test_a_file_s_name_may_look_like_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train,rows=2.toml").write_text("rows = 4")
    assert parse_any("train,rows=2.toml") == Config(rows=4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_toml(tmp_path, encoding, newline):
    path = tmp_path / "my core.toml"
    path.write_text("# 4×2\nrows = 4\ncols = 2\nbuffer_bytes = 4_096\n", encoding, newline=newline)
    assert Config.parse(path) == Config(rows=4, cols=2, buffer_bytes=4096)
    assert str(Config.parse(str(path))) == "4x2 (buffer_bytes=4096)"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3x8", "rows is 3, but must be a power of two from 2 to 256"),
        ("8x0", "cols is 0"),
        ("512x512", "rows is 512"),
        ("tpuv9", "no size .* no preset .*tpuv1.* no TOML file"),
        ("8x8,depthwise_rows=9", "depthwise_rows is 9, but on this core must be 3 or 6"),
        ("16x16,compact=true,depthwise_rows=6", "on this core must be 3."),
        ("16x16,colums=8", "unknown setting colums"),
        ("16x16,buffer_bytes=16,384", "'384' is no setting"),
        ("16x16,buffer_bytes=16k", "buffer_bytes is '16k'"),
        ("rows=", "'rows=' is no setting"),
        ("rows=4,rows=8", "rows is given twice"),
        ("16x16,cols=8", "cols is given twice, as the size"),
        ("tpuv9,rows=8", "'tpuv9' is no size .* no preset"),
        ("compact=yes", "must be true or false"),
        pytest.param("rows=" + "9" * 500, "must be a power of two", id="long"),
    ],
)
def test_impossible_names(text, message):
    with pytest.raises(SystoliteError, match=message):
        Config.parse(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("colums = 8", "unknown setting colums. The settings are rows, cols"),
        ('rows = "16"', "rows is in quotes"),
        ("lanes = 16", "lanes is 16, but must be a power of two from 1 to 8"),
        ("rows = 8.0", "rows is 8.0"),
        ("lanes = true", "lanes is True"),
        ("buffer_bytes = 1000", "multiple of 16"),
        ("", "has no settings"),
        ("bus_bytes = 128\nburst_beats = 64", "burst_beats is 64, .* from 1 to 32"),
        ("address_bits = 20\nmemory_bits = 24", "memory_bits is 24, but must be from 16 to 20"),
        ("compact = 1", "must be true or false"),
        ("rows: 8", "not TOML"),
    ],
)
def test_impossible_files(tmp_path, text, message):
    (tmp_path / "core.toml").write_text(text)
    with pytest.raises(SystoliteError, match=f"core.toml: .*{message}"):
        Config.parse(tmp_path / "core.toml")


@pytest.mark.parametrize("name", BOARDS)
def test_a_board_s_name_stands_for_its_core(name):
    assert Config.parse(name) == parse_any(name.upper()) == BOARDS[name].config


def test_a_core_is_shown_by_its_first_name():
    shown = [str(Config.parse(name)) for name in ("icesugar", "ulx3s-85f", "ulx3s-45f")]
    assert shown == ["2x2 (icebreaker)", "8x8 (ulx3s-85f)", "4x8 (ulx3s-45f)"]


@pytest.mark.parametrize("config", Config.presets().values(), ids=Config.presets())
def test_a_bus_is_enough_to_lay_out_a_transfer(config):
    assert layout(Transfer, config.bus) == layout(Transfer, config)

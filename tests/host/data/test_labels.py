"""The same labels, saved in every way, give the same classes."""

import numpy as np
import pytest

from systolite import SystoliteError
from systolite.data.labels import LabelReader, check_alignment, read_class_names

FILES = ["set/cat/1.png", "set/cat/2.png", "set/dog/1.png", "set/x y.jpg"]


def read_labels(path, names=(), samples=2, **options):
    return LabelReader(path=path, samples=samples, classes=5, class_names=names, **options).read()


@pytest.mark.parametrize(
    "text",
    [
        "cat\ndog, large\n",
        "\ufeff0  cat\r\n1  dog, large\r\n\r\n",
        '\r\ncat,,\r\n"dog, large",,\r\n,,\r\n',
        '"1";"dog, large"\r\r"0";"cat"',
    ],
)
def test_names_and_labels(tmp_path, text):
    (path := tmp_path / "names.txt").write_bytes(text.encode())
    names = read_class_names(path)
    assert names == ["cat", "dog, large"]
    path.write_bytes(b'\xef\xbb\xbf1.00e+00;\r\n cat \r\n\r\n"dog, large"')
    assert read_labels(path, names, 3).tolist() == [1, 0, 1]
    for array in (np.float32([1, 0, 1]), np.eye(2)[[1, 0, 1]], [[1], [0], [1]]):
        np.save(tmp_path / "labels.npy", array)
        assert read_labels(tmp_path / "labels.npy", [], 3).tolist() == [1, 0, 1]
    with pytest.raises(SystoliteError, match="label 2 is 'cat'"):
        read_labels(path, [], 3)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("cat\r\ndog".encode("utf-16"), "not text in UTF-8"),
        ("café\r\ntea".encode("cp1252"), "not text in UTF-8"),
        (b"cat\n\ndog", "an empty line after 'cat'"),
        (b"\r\n", "holds no class names"),
    ],
)
def test_unclear_class_names(tmp_path, data, message):
    (path := tmp_path / "names.txt").write_bytes(data)
    with pytest.raises(SystoliteError, match=message):
        read_class_names(path)


def test_labels_that_could_mean_two_classes(tmp_path):
    (path := tmp_path / "labels.txt").write_text("1\n30\n")
    assert read_labels(path, ["0", "1", "30"]).tolist() == [1, 2]
    for names, message in ((["1", "2", "30"], "class 0 or 1"), (["a", "30", "30"], "class 1 or 2")):
        with pytest.raises(SystoliteError, match=f"could be {message}"):
            read_labels(path, names)
    np.save(tmp_path / "labels.npy", [1, 0])
    assert read_labels(tmp_path / "labels.npy", ["1", "2"]).tolist() == [1, 0]


@pytest.mark.parametrize(
    "text",
    [
        "label\n3\n0\n4\n1\n",
        "file,label\ncat/1.png,3\ncat/2.png,0\ndog/1.png,4\nx y.jpg,1\n",
        "x y.jpg,1\ndog/1.png,4\n2.png,0\ncat/1.png,3\nabsent.png,2\n",
        '\ufeffMy set;\r\n;\r\nLabel;Image\r\nb;"x y"\r\ne;dog\\1\r\na;2\r\nd;cat\\1\r\n',
        ",path,size,class_id\n0,/d/x y.jpg,7,1\n1,/d/dog/1.png,7,4\n2,2.png,7,0\n3,cat/1.png,7,3",
        'cat/1.png 3\ncat/2.png  0\ndog/1.png 4\n"x y.jpg" 1\n',
        "\tlabel\n3\t1\n2\t4\n1\t0\n0\t3\n",
        "index,label,split\n3,1,test\n2,4,test\n1,0,test\n0,3,test\n",
        ",index,label\n0,3,1\n1,2,4\n2,1,0\n3,0,3\n",
        "set,file,x,y,category,label\nt,x y,1,2,2,1\nt,dog/1,2,2,2,4\nt,2,3,2,2,0\nt,cat/1,4,2,2,3",
        "# index label\n0 3\n1 0\n2 4\n3 1\n",
        ",0\n0,3\n1,0\n2,4\n3,1\n",
        "a,b,c,d,e\n0,0,0,1,0\n1,0,0,0,0\n0,0,0,0,1\n0,1,0,0,0\n",
        "id,label\n1,3\n2,0\n3,4\n4,1\n",
        "0,0,0,1,0\n1,0,0,0,0\n0,0,0,0,1\n0,1,0,0,0\n",
    ],
)
def test_tables(tmp_path, text):
    (path := tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    assert read_labels(path, [*"abcde"], 4, sample_names=FILES).tolist() == [3, 0, 4, 1]


@pytest.mark.parametrize("text", [",id,label\n0,0070,2\n1,0050,4\n", "0070,2\n0050,4\n"])
def test_numbers_that_name_pictures(tmp_path, text):
    (path := tmp_path / "labels.csv").write_text(text)
    assert read_labels(path, sample_names=["0050.png", "0070.png"]).tolist() == [4, 2]


def test_a_table_for_arrays_is_in_their_order(tmp_path):
    (path := tmp_path / "labels.csv").write_text("file,label\nb.wav,4\na.wav,2\n")
    assert read_labels(path).tolist() == [4, 2]


@pytest.mark.parametrize(
    "array",
    [
        [[0, 3], [1, 0], [2, 4]],
        [[3, 4], [1, 3], [2, 0]],
        [[3, 0, 4]],
        np.array([(4, 2), (3, 0), (0, 1)], [("label", "i4"), ("index", "i4")]),
        np.array([["é".encode(), b"3"], [b"b", b"0"], [b"c", b"4"]]),
        np.eye(5)[[3, 0, 4]] * 0.9 + 0.02,
        [["0", "3"], ["1", "0"], ["2", "4"]],
    ],
)
def test_arrays(tmp_path, array):
    np.save(tmp_path / "labels.npy", array)
    assert read_labels(tmp_path / "labels.npy", samples=3).tolist() == [3, 0, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.png,3\n2.png,0\nx y.jpg,1", "no rows that are for set/cat/1.png alone"),
        ("cat/1.png,3\ncat/1.png,2\n2.png,0\ndog/1.png,4\nx y.jpg,1", "has 2 rows that"),
        ("7,3\n8,0\n8,4\n9,1", "neither one-hot rows nor"),
        ("0,3,3\n1,0,0\n2,4,4\n3,1,1", "3 columns, and no heading"),
        ("1\n2\n5\n3", "run from 1 to 5.* add --label-offset -1"),
        ("tac\n1\n2\n3", "label 1 is 'tac'"),
        ("file,,label\ncat/1,,n/a\n2,,0\ndog/1,,4\nx y,,1", "label 1 is 'n/a'"),
        ("class,target\n1,3\n2,0\n3,4\n4,1", "no heading says which one"),
        ("id,row,label\n0,3,3\n1,2,0\n2,1,4\n3,0,1", "'id' and 'row', which order"),
        ("file,label", "0 labels for 4 samples"),
        ("", "0 labels for 4 samples"),
    ],
)
def test_unclear_tables(tmp_path, text, message):
    (path := tmp_path / "labels.csv").write_text(text)
    with pytest.raises(SystoliteError, match=message):
        read_labels(path, samples=4, sample_names=FILES)


def test_labels_that_are_off_by_one():
    labels = np.array([281, 12, 999, 0])
    with pytest.raises(SystoliteError, match=r"0 of 4 .* 3 match.*1,001 classes.\n.*offset 1,"):
        check_alignment(np.array([282, 13, 1000, 7]), labels, 1001)
    check_alignment(np.array([282, 12, 999, 0]), labels, 1001)
    random = np.random.default_rng(0)
    for _ in range(100):  # A model that guesses is not blamed on its labels.
        check_alignment(random.integers(10, size=30), random.integers(1, 9, size=30), 10)

import pytest

from prove import PROOFS, check


@pytest.mark.parametrize("name", PROOFS)
def test_the_proof_holds_and_fails_on_a_planted_bug(name, tmp_path):
    assert check(PROOFS[name], tmp_path / "sound", planted=False) == "PASS"
    assert check(PROOFS[name], tmp_path / "planted", planted=True) == "FAIL"

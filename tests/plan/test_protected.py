import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.plan.protected import MAX_FILE_MEBIBYTES, read_protected_keywords


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_protected_keywords_are_read_with_and_without_match_type_punctuation(tmp_path, encoding):
    path = tmp_path / "protected.txt"
    path.write_text('[Tipi]\r\n\r\n"dome  tent"\n+c++ +book\n', encoding=encoding)
    expected_keywords = {"[tipi]", "tipi", '"dome tent"', "dome tent", "+c++ +book", "c++ book"}
    assert read_protected_keywords(str(path)) == sorted(expected_keywords)


@pytest.mark.parametrize(
    ("content", "repeat_count", "expected_message"),
    [(b"gro\xdf", 1, "not UTF-8"), (b"a", MAX_FILE_MEBIBYTES * 2**20 + 1, "at most 16 MiB")],
)
def test_invalid_protected_file_is_rejected(tmp_path, content, repeat_count, expected_message):
    path = tmp_path / "protected.txt"
    path.write_bytes(content * repeat_count)
    with pytest.raises(InputError, match=expected_message):
        read_protected_keywords(str(path))

"""A file is decoded correctly, or the error names `--encoding`."""

import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.text.normalization import normalize_keyword


def encode_clicks(keywords, encoding, ascii_row_count):
    rows = [*(f"oak desk {index}" for index in range(ascii_row_count)), *keywords]
    lines = ["ad_id,keyword", *(f"{index},{keyword}" for index, keyword in enumerate(rows))]
    return "\r\n".join(lines).encode(encoding)


@pytest.mark.parametrize("ascii_row_count", [0, 400])
@pytest.mark.parametrize(
    ("encoding", "keywords"),
    [
        ("cp1251", ["стол"]),
        ("cp1251", ["настольная лампа", "ковёр"]),
        ("cp1250", ["krzesło dębowe", "półka"]),
        ("cp1250", ["dřevěný stůl"]),
        ("shift_jis", ["デスクライト"]),
        ("shift_jis", ["デスクライト", "ソファ", "フロアランプ"]),
        ("shift_jis", ["木製の机", "本棚", "ソファ"]),
        ("shift_jis", ["本棚"]),
        ("cp1251", ["чай"]),
        ("gbk", ["台灯"]),
        ("gbk", ["实木书桌", "台灯"]),
    ],
)
def test_other_code_page_requires_encoding_option(read_content, encoding, keywords, ascii_row_count):
    content = encode_clicks(keywords, encoding, ascii_row_count)

    with pytest.raises(InputError, match="--encoding="):
        read_content(content)
    assert read_content(content, encoding=encoding).rows["keyword"].to_list()[ascii_row_count:] == keywords


@pytest.mark.parametrize("ascii_row_count", [0, 400])
@pytest.mark.parametrize(
    "keyword",
    [
        "canapé",
        "bürostuhl",
        "sillón pequeño",
        "lamp under £20",
        "20 €",
        "1\u00a0200",
        "kid’s desk",
        "iluminação",
        "à la carte",
        "rock’n’roll",
        "þýðing",
        "“|” sign",
        "“œuf” – 3×4 m²",
    ],
)
def test_cp1252_is_read_without_encoding_option(read_content, keyword, ascii_row_count):
    assert read_content(encode_clicks([keyword], "cp1252", ascii_row_count)).rows["keyword"][
        -1
    ] == normalize_keyword(keyword)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("keywords", [["lamp"], ["стол", "上下の本棚", "canapé"]])
def test_unicode_is_read_without_encoding_option(read_content, encoding, keywords):
    assert read_content(encode_clicks(keywords, encoding, 30)).rows["keyword"].to_list()[30:] == keywords

"""The conversion of HTML in catalogue text."""

import polars as pl
import pytest

from hetmatch_tf.platforms.markup import strip_markup


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ('<p class="lead"><em>Dries</em>&nbsp;overnight</p>', "Dries overnight"),
        ("<ul><li>Wool</li><li>Silk</li></ul>Blend<br>Soft<BR/>Warm", "Wool Silk Blend Soft Warm"),
        ("<b>W</b>ool, 2 m<sup>2</sup>", "Wool, 2 m2"),
        ("<style>p {color: red}</style>Wool<script>if (a < b) run()</script><!-- note --> sock", "Wool sock"),
        ("&lt;p&gt;Wool &amp;amp; silk&lt;/p&gt;", "Wool & silk"),
        ("&amp;lt;p&amp;gt;Wool&amp;lt;/p&amp;gt;", "Wool"),
        ("Caf&eacute; &#8364;5 &#x41;", "Café €5 A"),
        ("<p>Шерсть: a < b, 羊毛</p>", "Шерсть: a < b, 羊毛"),
        ('<meta charset="windows-1251"><span>Café</span>', "Café"),
        ("<html><head><style>p {}</style></head><body>Wool</body></html> sock", "Wool sock"),
        ('<p>Wool <a href="https://exam', "Wool"),
        ('<img src="sock.png">', None),
    ],
)
def test_markup_becomes_plain_text(markup, expected):
    texts = pl.Series("description", [markup, None, "plain"])

    assert strip_markup(texts).to_list() == [expected, None, "plain"]
    assert texts[0] == markup


@pytest.mark.parametrize(
    "text", ["a < b", "a<b and c>d", "size <XL>", "<3 you", "R&D; cut&copy", "&notes;", "two  spaces"]
)
def test_text_without_markup_is_unchanged(text):
    assert strip_markup(pl.Series([text])).to_list() == [text]

import polars as pl

from hetmatch_tf.graph.text_features import extract_tags, extract_text_features
from hetmatch_tf.graph.vocabulary import Vocabulary


def build_vocabulary(ads, keywords):
    ad_features = extract_text_features(pl.DataFrame(ads), "ad")
    keyword_features = extract_text_features(pl.DataFrame({"keyword": keywords}), "keyword")
    return Vocabulary.from_text_features([("ad", ad_features), ("keyword", keyword_features)])


def test_extract_tags_lists_category_levels_brand_shop_and_properties():
    attributes = {"category": "Home > Tea", "brand": "Acme", "shop": "S1", "properties": "Red; 2 l |steel"}
    expected = ["category=home", "category=tea", "brand=acme", "shop=s1", "red", "2 l", "steel"]
    assert extract_tags(attributes) == expected
    assert extract_tags({"brand": None, "title": "Kettle"}) == []


def test_vocabulary_keeps_term_that_is_repeated_or_in_keyword():
    # A word of two letters has exactly one term. "cc" occurs twice, but in only one text.
    vocabulary = build_vocabulary({"title": ["aa bb", "aa cc cc"]}, ["dd"])
    term_counts = dict(zip(vocabulary.words, vocabulary.word_terms.lengths, strict=True))
    assert term_counts == {"aa": 1, "bb": 0, "cc": 0, "dd": 1}
    idf = dict(zip(vocabulary.words, vocabulary.word_idf, strict=True))
    assert idf["aa"] < idf["dd"] == idf["bb"]


def test_encode_tags_drops_tags_that_occur_once():
    vocabulary = build_vocabulary({"brand": ["Acme", "Acme", "Rare"]}, ["tea"])
    assert vocabulary.tags.to_list() == ["brand=acme"]
    encoded = vocabulary.encode_tags(pl.Series([["brand=rare", "brand=acme"], [], ["brand=rare"]]))
    assert encoded.lengths.tolist() == [1, 0, 0]
    assert encoded.values.tolist() == [0]

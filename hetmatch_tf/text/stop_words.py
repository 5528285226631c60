"""Function words, which say nothing about a product."""

_ENGLISH = "a an and are as at be by for from how i in into is it my of on or that the this to what with your"
_GERMAN = "am auf aus bei das dem den der des die ein eine einer für im ist mit und vom von zu zum zur"
_ROMANCE = "avec con de del di du el en et la las le les los para por pour"
_UNSPACED = "的 之 和 與 与 の"

ENGLISH_STOP_WORDS = frozenset(_ENGLISH.split())
GERMAN_STOP_WORDS = frozenset(_GERMAN.split())
STOP_WORDS = frozenset(f"{_ENGLISH} {_GERMAN} {_ROMANCE} {_UNSPACED}".split())

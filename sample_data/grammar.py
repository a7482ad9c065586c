"""Generates the translation demo's data from a small grammar of English and German.

Translating word for word fails on it. German articles and adjectives agree with their noun's
gender, number and case, and the verb moves: to second place, to the end, or in two parts around the
object.
"""

import random
from typing import NamedTuple

_PAIRS = 30_000


class _Noun(NamedTuple):
    english: str
    german: str
    plural: str
    gender: str


class _Verb(NamedTuple):
    """A verb's forms in one language. In both languages, the present plural is the infinitive."""

    infinitive: str
    singular: str
    participle: str


_ANIMATE_NOUNS = [
    _Noun("dog", "Hund", "Hunde", "m"),
    _Noun("bird", "Vogel", "Vögel", "m"),
    _Noun("king", "König", "Könige", "m"),
    _Noun("friend", "Freund", "Freunde", "m"),
    _Noun("cat", "Katze", "Katzen", "f"),
    _Noun("cow", "Kuh", "Kühe", "f"),
    _Noun("aunt", "Tante", "Tanten", "f"),
    _Noun("duck", "Ente", "Enten", "f"),
    _Noun("horse", "Pferd", "Pferde", "n"),
    _Noun("girl", "Mädchen", "Mädchen", "n"),
    _Noun("pig", "Schwein", "Schweine", "n"),
]
_INANIMATE_NOUNS = [
    _Noun("apple", "Apfel", "Äpfel", "m"),
    _Noun("hat", "Hut", "Hüte", "m"),
    _Noun("tower", "Turm", "Türme", "m"),
    _Noun("flower", "Blume", "Blumen", "f"),
    _Noun("door", "Tür", "Türen", "f"),
    _Noun("clock", "Uhr", "Uhren", "f"),
    _Noun("book", "Buch", "Bücher", "n"),
    _Noun("house", "Haus", "Häuser", "n"),
    _Noun("boat", "Boot", "Boote", "n"),
]
_VERBS = [
    (_Verb("see", "sees", "seen"), _Verb("sehen", "sieht", "gesehen")),
    (_Verb("find", "finds", "found"), _Verb("finden", "findet", "gefunden")),
    (_Verb("seek", "seeks", "sought"), _Verb("suchen", "sucht", "gesucht")),
    (_Verb("paint", "paints", "painted"), _Verb("malen", "malt", "gemalt")),
    (_Verb("love", "loves", "loved"), _Verb("lieben", "liebt", "geliebt")),
    (_Verb("hide", "hides", "hidden"), _Verb("verstecken", "versteckt", "versteckt")),
    (_Verb("forget", "forgets", "forgotten"), _Verb("vergessen", "vergisst", "vergessen")),
    (_Verb("guard", "guards", "guarded"), _Verb("bewachen", "bewacht", "bewacht")),
]
_ADJECTIVES = [
    ("old", "alt"),
    ("new", "neu"),
    ("small", "klein"),
    ("big", "groß"),
    ("red", "rot"),
    ("green", "grün"),
    ("black", "schwarz"),
    ("pretty", "hübsch"),
]
_NUMBERS = [("two", "zwei"), ("three", "drei"), ("five", "fünf"), ("ten", "zehn")]
_PLACES = [("in the garden", "im Garten"), ("in town", "in der Stadt"), ("by the sea", "am Meer")]
_ADVERBS = [("today", "heute"), ("perhaps", "vielleicht"), ("sadly", "leider")]
_OPENINGS = [("I know that", "ich weiß, dass"), ("we ask if", "wir fragen, ob")]

# By gender, with "p" for the plural and "a" for a masculine object: the definite article and the
# adjective's ending after it, then the endings of "ein" and "mein" and of the adjective after them.
_DECLENSIONS = {
    "m": ("der", "e", "", "er"),
    "a": ("den", "en", "en", "en"),
    "f": ("die", "e", "e", "e"),
    "n": ("das", "e", "", "es"),
    "p": ("die", "en", "e", "en"),
}


def bitext() -> bytes:
    """Returns distinct pairs, as lines of `English ||| German`. They are the same every time."""
    rng = random.Random(0)
    pairs: dict[str, str] = {}
    while len(pairs) < _PAIRS:
        pairs.setdefault(*_sentence(rng))
    return "".join(f"{english} ||| {german}\n" for english, german in pairs.items()).encode()


def _sentence(rng: random.Random) -> tuple[str, str]:
    plural = rng.random() < 0.35
    subject_en, subject_de = _phrase(rng, rng.choice(_ANIMATE_NOUNS), plural, is_object=False)
    object_en, object_de = _phrase(
        rng, rng.choice(_ANIMATE_NOUNS + _INANIMATE_NOUNS), rng.random() < 0.35, is_object=True
    )
    verb_en, finite, final = _verb(rng, plural)
    place_en, place_de = rng.choice(_PLACES) if rng.random() < 0.2 else ("", "")
    match rng.choice(["plain", "plain", "adverb", "clause"]):
        case "adverb":
            opening_en, opening_de = rng.choice(_ADVERBS)
            german = [opening_de, finite, subject_de, object_de, place_de, final]
        case "clause":
            opening_en, opening_de = rng.choice(_OPENINGS)
            german = [opening_de, subject_de, object_de, place_de, final, finite]
        case _:
            opening_en, german = "", [subject_de, finite, object_de, place_de, final]
    return _joined(opening_en, subject_en, verb_en, object_en, place_en), _joined(*german)


def _verb(rng: random.Random, plural: bool) -> tuple[str, str, str]:
    """Returns the English verb, the German finite verb, and the German part that goes last."""
    english, german = rng.choice(_VERBS)
    match rng.choice(["present", "perfect", "future"]):
        case "perfect":
            has, hat = ("have", "haben") if plural else ("has", "hat")
            return f"{has} {english.participle}", hat, german.participle
        case "future":
            return f"will {english.infinitive}", "werden" if plural else "wird", german.infinitive
    if plural:
        return english.infinitive, german.infinitive, ""
    return english.singular, german.singular, ""


def _phrase(rng: random.Random, noun: _Noun, plural: bool, *, is_object: bool) -> tuple[str, str]:
    """Returns a noun phrase in English and in German."""
    form = "p" if plural else "a" if is_object and noun.gender == "m" else noun.gender
    definite, after_definite, suffix, after_suffix = _DECLENSIONS[form]
    adjective, stem = rng.choice(_ADJECTIVES) if rng.random() < 0.45 else ("", "")
    if plural:
        indefinite = (*rng.choice(_NUMBERS), "e")
    else:
        vowel = (adjective or noun.english)[0] in "aeiou"
        indefinite = ("an" if vowel else "a", "ein" + suffix, after_suffix)
    article_en, article_de, ending = rng.choice(
        [("the", definite, after_definite), ("my", "mein" + suffix, after_suffix), indefinite]
    )
    return (
        _joined(article_en, adjective, f"{noun.english}s" if plural else noun.english),
        _joined(article_de, stem and stem + ending, noun.plural if plural else noun.german),
    )


def _joined(*words: str) -> str:
    return " ".join(filter(None, words))

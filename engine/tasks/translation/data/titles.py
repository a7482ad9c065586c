"""Telling a row that names a table's columns from a pair of one-word sentences."""

import re

_SOURCE = "source src input original question"
_TARGET = "target tgt trg output translation translated reference ref answer"
_FILLER = re.compile(r"\b(text|sentences?|segment|phrase|language|lang)\b")
_LANGUAGES = (
    "arabic ar ara, bengali bn ben, bulgarian bg bul, catalan ca cat català, "
    "chinese zh zho cmn mandarin 中文, czech cs ces, danish da dan dansk, "
    "dutch nl nld nederlands, english en eng inglés anglais englisch, finnish fi fin suomi, "
    "french fr fra fre français francais francés, german de deu ger deutsch alemán allemand, "
    "greek el ell, hebrew he heb, hindi hi hin, hungarian hu hun magyar, indonesian ind, "
    "italian it ita italiano, japanese ja jpn 日本語, korean ko kor 한국어, "
    "norwegian nb nob norsk, persian fa fas, polish pl pol polski, "
    "portuguese pt por português, romanian ro ron, russian ru rus русский, "
    "spanish es spa español espanol espagnol spanisch, swahili sw swa, swedish sv swe svenska, "
    "tamil ta tam, thai th tha, turkish tr tur türkçe, ukrainian uk ukr, urdu ur urd, "
    "vietnamese vi vie"
)
_MEANINGS = {
    name: names.split()[0]
    for names in (_SOURCE, _TARGET, *_LANGUAGES.split(","))
    for name in names.split()
}


def columns(cells: list[str]) -> tuple[int, int] | None:
    """The columns of the source and the target, if `cells` are titles.

    Two titles must mean different things: `Spanish, Español` is a word and its translation.
    """
    meanings = [_meaning(cell) for cell in cells]
    if "source" in meanings and "target" in meanings:
        return meanings.index("source"), meanings.index("target")
    named = [column for column, meaning in enumerate(meanings) if meaning]
    if len(named) > 1 and meanings[named[0]] != meanings[named[1]]:
        return named[0], named[1]
    return None


def _meaning(cell: str) -> str | None:
    """Reads `EN`, `en-US`, `source_text`, `Target (es)` and `# English sentence` alike."""
    if len(cell) > 40:
        return None
    name = re.sub(r"\(.*\)|(?<=^[a-z]{2})[-_][a-z]{2}$", "", cell.casefold().strip('"#: '))
    name = name.replace("_", " ").replace("-", " ")
    words = _FILLER.sub("", name).split()
    if not words:
        return "source" if name.strip() in ("text", "sentence", "phrase") else None
    meanings = [_MEANINGS.get(word) for word in words]
    if len(words) == 2 and all(meanings):
        return next((role for role in meanings if role in ("source", "target")), None)
    return meanings[0] if len(words) == 1 else None

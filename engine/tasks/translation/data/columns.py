"""Splits the lines of a file of pairs at `|||` or at tabs, and recognises a header row."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from gputui.engine.errors import InputError
from gputui.engine.tasks.translation.data.text_files import cite_lines
from gputui.engine.text import printable

Row = tuple[int, list[str]]
"""A line's number and its cells."""

_BARS = "|||"
_SAMPLE_ROWS = 1000
_MAX_CELL_LINES = 50
_CELL = r' *"(?:[^"]++|"")*+" *|[^\t"]*+'
_QUOTED_ROW = re.compile(rf"(?:{_CELL})(?:\t(?:{_CELL}))*")
_CELLS = re.compile(rf"({_CELL})\t")

# The words that a header row may use.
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


def rows(lines: list[str], path: Path, notices: list[str]) -> Iterator[Row]:
    """Yields each row's source and references, stripped. A line with no separator has one cell.

    `notices` is complete only once the last row has been taken.
    """
    if _separator(lines, path) == _BARS:
        return _split_lines(lines, _BARS)
    return _tab_separated_rows(lines, path, notices)


def _separator(lines: list[str], path: Path) -> str:
    bars, tabs = (sum(mark in line for line in lines) for mark in (_BARS, "\t"))
    nonblank = sum(1 for line in lines if line and not line.isspace())
    if 2 * max(bars, tabs) >= nonblank:
        return _BARS if bars >= tabs else "\t"
    number = next(
        number
        for number, line in enumerate(lines, 1)
        if line.strip() and _BARS not in line and "\t" not in line
    )
    raise InputError(
        f"{path} is not a file of pairs: line {number} ({printable(lines[number - 1][:60])}) has "
        "neither ||| nor a tab, and nor have most. Save a table with tabs, not commas or "
        "semicolons; a file of one language needs its translations in a second file"
    )


def _tab_separated_rows(lines: list[str], path: Path, notices: list[str]) -> Iterator[Row]:
    quoted = _quoted_rows(lines, path, notices)
    all_rows = _unquoted_rows(lines, quoted) if quoted else _split_lines(lines, "\t")
    head = list(islice(all_rows, _SAMPLE_ROWS))
    header = _find_header(head, path, notices)
    named_columns = _header_columns(header[1]) if header else None
    source, target = named_columns or _text_columns([cells for _, cells in head])
    extra_cell_lines = []
    for number, cells in chain(head, all_rows):
        if header and (number <= header[0] or cells == header[1]):
            continue
        if len(cells) <= max(source, target):
            yield number, [" ".join(cells).strip()]
            continue
        pair = [cells[source], cells[target]]
        if len(cells) > 2 and sum(map(len, cells)) > len(pair[0]) + len(pair[1]):
            extra_cell_lines.append(number)
        yield number, pair
    if extra_cell_lines:
        notices.append(
            f"{cite_lines(path, extra_cell_lines)}: column {source + 1} is the source and "
            f"column {target + 1} the target; the other columns are ignored"
        )


def _split_lines(lines: Iterable[str], separator: str) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        yield number, [cell.strip() for cell in line.split(separator)]


def _find_header(head: list[Row], path: Path, notices: list[str]) -> Row | None:
    """Returns the first row of two cells or more, if it is a header. Above it is a caption."""
    first = next((row for row in head if sum(map(bool, row[1])) > 1), None)
    if first is None or _header_columns(first[1]) is None:
        return None
    names = printable(", ".join(filter(None, first[1]))[:80])
    notices.append(f"{cite_lines(path, [first[0]])}: read as a title row ({names}), not as a pair")
    return first


def _text_columns(table: list[list[str]]) -> tuple[int, int]:
    """Returns the first two columns that hold more than numbers, such as row numbers."""
    table = [cells for cells in table if sum(map(bool, cells)) > 1]
    with_text = {
        column
        for cells in table
        for column, cell in enumerate(cells)
        if cell and not cell.isdigit()
    }
    # Numbers can be sentences too, so a column is skipped only if every row has one to spare.
    if len(with_text) < 2 or any(len(cells) <= sorted(with_text)[1] for cells in table):
        return 0, 1
    first, second, *_ = sorted(with_text)
    return first, second


def _quoted_rows(lines: list[str], path: Path, notices: list[str]) -> dict[int, str]:
    """Returns the rows that a spreadsheet has quoted, by the index of their first line.

    Sentences have quotation marks of their own, so this is decided for the whole file: every mark
    must be where a spreadsheet would put it, and something must show that one did.
    """
    quoted, end = {}, 0
    for index, line in enumerate(lines):
        if index < end or '"' not in line:
            continue
        end, marks = index + 1, line.count('"')
        while marks % 2 and end < min(len(lines), index + _MAX_CELL_LINES):
            marks += lines[end].count('"')
            end += 1
        row = "\n".join(lines[index:end])
        whole_pairs = end > index + 1 and all("\t" in part for part in lines[index:end])
        if whole_pairs or not _QUOTED_ROW.fullmatch(row):
            return {}
        quoted[index] = row
    if not quoted or _is_spreadsheet_quoting(lines, quoted):
        return quoted
    notices.append(
        f"{cite_lines(path, [index + 1 for index in quoted])}: quotation marks around a sentence "
        "are kept as part of it, since nothing shows that a spreadsheet added them"
    )
    return {}


def _is_spreadsheet_quoting(lines: list[str], quoted_rows: dict[int, str]) -> bool:
    """Tells whether a spreadsheet added the quotes.

    It did if some cell needs its quotes, if all cells have them, or if just those with a comma do.
    """
    quoted = []
    for row in quoted_rows.values():
        quoted += [cell.strip()[1:-1] for cell in _CELLS.findall(row + "\t") if '"' in cell]
    if any(mark in cell for cell in quoted for mark in '"\t\n'):
        return True
    cells = (cell.strip() for line in lines for cell in line.split("\t"))
    bare = [cell for cell in cells if cell and '"' not in cell and not cell.isdigit()]
    return not bare or (all("," in cell for cell in quoted) and all("," not in c for c in bare))


def _unquoted_rows(lines: list[str], quoted: dict[int, str]) -> Iterator[Row]:
    end = 0
    for number, cells in _split_lines(lines, "\t"):
        if row := quoted.get(number - 1):
            end = number + row.count("\n")
            yield number, [_unquote(cell.strip()) for cell in _CELLS.findall(row + "\t")]
        elif number > end:
            yield number, cells


def _unquote(cell: str) -> str:
    if not cell.startswith('"'):
        return cell
    return cell[1:-1].replace('""', '"').replace("\n", " ").replace("\t", " ").strip()


def _header_columns(cells: list[str]) -> tuple[int, int] | None:
    """Returns the columns of the source and the target if `cells` are a header, or else None.

    The two names must mean different things: `Spanish, Español` is a word and its translation.
    """
    meanings = [_header_meaning(cell) for cell in cells]
    if "source" in meanings and "target" in meanings:
        return meanings.index("source"), meanings.index("target")
    named = [column for column, meaning in enumerate(meanings) if meaning]
    if len(named) > 1 and meanings[named[0]] != meanings[named[1]]:
        return named[0], named[1]
    return None


def _header_meaning(cell: str) -> str | None:
    """Returns the role or the language that a header cell names.

    It understands `EN`, `en-US`, `source_text`, `Target (es)` and `# English sentence`.
    """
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

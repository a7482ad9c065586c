"""Picks the columns of a file of records: its features, its extra columns, and its ids."""

import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from gputui.engine.errors import InputError
from gputui.engine.io.records import cells, fields
from gputui.engine.io.records.fields import are_default_names, label
from gputui.engine.io.records.record_file import RecordFile, is_list
from gputui.engine.io.tables import kinds, words
from gputui.engine.io.tables.columns import Codes, Column
from gputui.engine.io.tables.config import find_columns
from gputui.engine.io.tables.matrix import MAX_COLUMNS
from gputui.engine.io.tables.stream import ExtraColumn, Features, TableRequest
from gputui.engine.text import excerpt, listing

_UNUSABLE = {"dates": "dates", "units": "numbers with units", "other": "nested values"}
_LIST_ITEM = re.compile(r"(.*)\[(\d+)\]")


class Selection:
    """The fields that are read from a table's first file, and those that are left out."""

    def __init__(self, file: RecordFile, request: TableRequest) -> None:
        self._file, self._request = file, request
        self._kinds = [
            kinds.classify(file.sample, i, file.declared.get(i)) for i in range(len(file.names))
        ]
        options = request.options
        self._categories = fields.find(
            file.path, file.names, options.categories, "points.categories"
        )
        # A later table needs only the features and the labels.
        self._given_ids = fields.find(
            file.path, file.names, () if request.expected else options.ids, "points.ids"
        )
        for kind, named in (("words", self._categories), ("ids", self._given_ids)):
            for i in named:
                if self._kinds[i] in ("list", "other"):
                    raise InputError(f"{file.path}, {label(file.names[i])} holds lists, not {kind}")
                self._kinds[i] = "words" if kind == "words" else "ids"
        self._text = fields.find(
            file.path, file.names, () if request.expected else request.text, request.text_key
        )
        self._free = [i for i in range(len(file.names)) if i not in file.index]
        self.extras = {each.column: self._extra(each) for each in self._pick_extras()}
        self._free = [i for i in self._free if i not in self.extras]
        self.left_out: dict[str, list[str]] = {}
        """The names of the columns that the user may have expected to be used, by the reason."""
        if request.expected:
            self.features = self._like(request.expected)
        elif request.options.columns:
            self.features = {i: self._named(i) for i in self._requested()}
        else:
            self.features = self._by_default()
        self.ids = self._pick_ids()

    def _pick_extras(self) -> list[ExtraColumn]:
        file, pick = self._file, self._request.pick_extras
        if not pick:
            return []
        scalar = [i for i in self._free if self._kinds[i] not in ("list", "other")]
        # A column that starts with a long run of "none" has no numbers, but it may have labels.
        filled = [i for i in scalar if self._kinds[i] != "empty" or self._example(i)]
        text = [i for i in filled if not self._holds_numbers(i) or self._type(i) == pa.bool_()]
        ids = [i for i in filled if self._kinds[i] == "ids" and kinds.is_id_name(file.names[i])]
        likely = [
            i for i in filled if self._kinds[i] != "dates" and i not in (*ids, *self._given_ids)
        ]
        # In a table of labels and sentences, the sentences are often last.
        likely = [i for i in likely if not self._is_text(i) or self._recurs(i)] or likely
        return pick(file.names, likely or filled, text)

    def _extra(self, extra: ExtraColumn) -> Column:
        if self._kinds[extra.column] in ("list", "other"):
            name = label(self._file.names[extra.column])
            raise InputError(f"{self._file.path}, {name} holds lists, not one value in each row")
        # With no way to drop a row, a label such as NA can only be a class.
        literal = self._request.missing == "refuse" or extra.column in self._categories
        codes = Codes(is_absent=cells.is_blank if literal else cells.is_absent_text, spell=str)
        return Column.of(
            self._file.sample, extra.column, "numbers", codes if extra.as_text else None
        )

    def _requested(self) -> list[int]:
        found = find_columns(self._file.path, self._file.names, self._request.options.columns)
        found = list(dict.fromkeys([*found, *self._categories, *self._text])) if found else []
        return [i for i in found if i not in self.extras]

    def _named(self, i: int) -> Column:
        """Reads a column that the user named as whatever it can be."""
        kind = self._kinds[i]
        if self._is_text(i):
            return self._text_column(i)
        if what := _UNUSABLE.get(kind):
            raise InputError(
                f"{self._file.path}, {label(self._file.names[i])} holds {what}: "
                "turn them into numbers, or take the column out of points.columns"
            )
        as_numbers = self._holds_numbers(i) or kind in ("list", "empty", "booleans")
        return self._column(i, as_category=not as_numbers)

    def _by_default(self) -> dict[int, Column]:
        embeddings = [i for i in self._free if self._is_embedding(i)]
        usable = {
            "numbers",
            "list",
            "empty",
            *(["words", "booleans"] * self._request.use_categories),
        }
        features = {}
        for i, kind in enumerate(self._kinds):
            if i in self._categories and i not in self.extras:
                features[i] = self._column(i, as_category=True)
            elif i in self._free and (i in self._text or not embeddings) and self._is_text(i):
                features[i] = self._text_column(i)
            elif i in self._free and (i in embeddings if embeddings else kind in usable):
                codes = Codes(kinds.MAX_CATEGORIES) if kind == "words" else None
                features[i] = column = Column.of(self._file.sample, i, kind, codes)
                column.optional, column.example = True, self._example(i) if codes else ""
            elif i not in self.extras:
                self._leave_out(i, beside_embedding=bool(embeddings))
        return features

    def _like(self, expected: Features) -> dict[int, Column]:
        """Finds an earlier table's features: by name, or in order if only one table has names."""
        path, names = self._file.path, self._file.names
        wanted = _fields_of(expected, names)
        wanted_names = [name for name, _ in wanted]
        by_name = bool(wanted) and are_default_names(wanted_names) == are_default_names(names)
        # Made-up names say nothing where only one of the two tables starts with a token.
        free = {names[i] for i in self._free}
        in_order = not by_name or (are_default_names(names) and not free.issuperset(wanted_names))
        if in_order and (vectors := self._vectors_like(expected)):
            return vectors
        if by_name:
            found = find_names(path, names, wanted_names)
        else:
            numeric = [i for i in self._free if self._holds_numbers(i) or self._kinds[i] == "list"]
            without_ids = [i for i in numeric if self._kinds[i] != "ids"]
            found = self._requested() or (
                without_ids if len(without_ids) == len(wanted) else numeric
            )
            if not wanted:  # the earlier data were arrays, so the caller compares the widths
                return {i: self._named(i) for i in found}
            if len(found) != len(wanted) or expected.categorical:
                raise InputError(
                    f"{path} cannot be matched with the earlier data, since only one of them has "
                    f"a header and their columns differ. It needs {listing(wanted_names)}"
                )
        if not self._request.options.columns:
            others = [i for i in self._free if i not in found and self._kinds[i] == "numbers"]
            self.left_out["since the run does not use them"] = [names[i] for i in others]
        text = [expected.names[place] for place in expected.text]
        return {
            i: self._text_column(i) if name in text else self._column(i, is_category)
            for i, (name, is_category) in zip(found, wanted, strict=True)
        }

    def _vectors_like(self, expected: Features) -> dict[int, Column]:
        """Returns the embeddings, or else the numbers, if they are as many as the features."""
        if expected.categorical:
            return {}
        embeddings = [i for i in self._free if self._is_embedding(i)]
        numbers = [i for i in self._free if self._kinds[i] == "numbers"]
        found = {i: self._column(i, as_category=False) for i in embeddings or numbers}
        fits = sum(column.width for column in found.values()) == len(expected.names)
        # Where `points.columns` picks from as many columns as it names, it gives their order.
        is_picked = self._request.options.columns and not embeddings
        return found if fits and not is_picked else {}

    def _is_text(self, i: int) -> bool:
        """Whether a column is named as text, or has sentences that do not recur as categories."""
        if i in self._text:
            return True
        may_be = self._kinds[i] in ("words", "text") and i not in self._categories
        if not (may_be and self._request.use_categories):
            return False
        if self._kinds[i] == "words" and self._recurs(i):
            return False
        present = kinds.present_cells(self._file.sample.texts(i))
        is_alone = all(at == i or self._kinds[at] in ("ids", "dates") for at in self._free)
        return words.is_prose(present) or (is_alone and any(" " in cell for cell in present))

    def _recurs(self, i: int) -> bool:
        present = kinds.present_cells(self._file.sample.texts(i))
        return kinds.are_categories(len(set(present)), len(present))

    def _text_column(self, i: int) -> Column:
        if self._kinds[i] in ("list", "other"):
            raise InputError(
                f"{self._file.path}, {label(self._file.names[i])} holds lists, not text"
            )
        return Column.of(self._file.sample, i, "text", Codes(is_absent=cells.is_blank, spell=str))

    def _column(self, i: int, as_category: bool) -> Column:
        if as_category:
            return Column.of(
                self._file.sample,
                i,
                "words",
                Codes(
                    MAX_COLUMNS, cells.is_blank if i in self._categories else cells.is_absent_text
                ),
            )
        return Column.of(self._file.sample, i, "list" if self._kinds[i] == "list" else "numbers")

    def _leave_out(self, i: int, beside_embedding: bool) -> None:
        kind, name = self._kinds[i], self._file.names[i]
        reason = f"as {kind}"
        if i in self._file.index:
            reason = "as an index"
        elif kind in ("numbers", "list", "empty") or (beside_embedding and kind == "words"):
            reason = "beside the embedding"
        elif kind in _UNUSABLE:
            reason = f"as {_UNUSABLE[kind]}"
        elif kind == "booleans":
            reason = "as booleans, unless --columns names them"
        elif kind == "words":
            recur = self._recurs(i)
            reason = "as categories, unless --columns names them" if recur else "as text"
        example = f" ('{self._example(i)}')" if kind in ("words", "text", "dates", "units") else ""
        self.left_out.setdefault(reason, []).append(name + example * (i not in self._file.index))

    def _pick_ids(self) -> list[int]:
        """Returns the fields that name the rows, or failing those the first that may."""
        if self._given_ids:
            return self._given_ids
        ids = [i for i, kind in enumerate(self._kinds) if kind == "ids" and i not in self.features]
        ids = sorted({*self._file.index, *ids})
        names = [i for i in self._free if self._kinds[i] in ("words", "dates")]
        distinct = (i for i in names if len(self._values(i).unique()) == len(self._file.sample))
        return [i for i in ids if self._kinds[i] not in ("list", "other")] or [*distinct][:1]

    def _holds_numbers(self, i: int) -> bool:
        if self._kinds[i] == "ids":
            texts = self._file.sample.texts(i)
            return all(map(cells.is_number, kinds.present_cells(texts)))
        return self._kinds[i] == "numbers"

    def _is_embedding(self, i: int) -> bool:
        """Lists of floats are whole points, so the numbers beside them are taken for labels."""
        kind = self._type(i)
        return self._kinds[i] == "list" and not (
            is_list(kind) and not pa.types.is_floating(kind.value_type)
        )

    def _values(self, i: int) -> pa.Array:
        return self._file.sample.columns[i]

    def _type(self, i: int) -> pa.DataType:
        return self._values(i).type

    def _example(self, i: int) -> str:
        texts = [cell for cell in self._file.sample.texts(i).to_pylist() if cell]
        words = (cell for cell in texts if not cells.is_number(cell) and not cells.is_absent(cell))
        return excerpt(next(words, texts[0] if texts else ""), 20)


def find_names(path: Path, names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Returns where each of an earlier file's columns is among `names`, matching in any case."""
    index_of = {name.casefold(): i for i, name in enumerate(names)}
    index_of |= {name: i for i, name in enumerate(names)}
    found = [index_of.get(name, index_of.get(name.casefold())) for name in wanted]
    if missing := [name for name, i in zip(wanted, found, strict=True) if i is None]:
        raise InputError(
            f"{path} lacks columns that the earlier data has: {listing(missing)}. "
            f"It has {listing(names)}"
        )
    if len(set(found)) == len(found):
        return [i for i in found if i is not None]
    in_order = [i for i, name in enumerate(names) if name in wanted]
    if [names[i] for i in in_order] != list(wanted):
        raise InputError(f"{path} must have its columns in the same order, since some share a name")
    return in_order


def _fields_of(expected: Features, names: Sequence[str]) -> list[tuple[str, bool]]:
    """Returns the name of each field behind the features, and whether it holds categories."""
    wanted = []
    for i, name in enumerate(expected.names):
        item = None if name in names else _LIST_ITEM.fullmatch(name)
        if not item or item[2] == "1":
            wanted.append((item[1] if item else name, i in expected.categorical))
    return wanted

"""Sentences that a model is scored on."""

from collections.abc import Sequence

from gputui.engine.tasks.translation.config import TranslationConfig
from gputui.engine.tasks.translation.data.batches import Plan
from gputui.engine.tasks.translation.data.encoded import Encoded
from gputui.engine.tasks.translation.data.shapes import Batching, lay_out
from gputui.engine.tasks.translation.data.vocabulary import Vocabulary

_MOST_SHAPES = 4


class EvalSentences:
    """Sources, each with at least one reference. Any of them may be empty."""

    def __init__(
        self,
        sources: Sequence[str],
        references: Sequence[Sequence[str]],
        source_vocabulary: Vocabulary,
        target_vocabulary: Vocabulary,
    ) -> None:
        if len(sources) != len(references) or not all(references):
            raise ValueError("each source needs at least one reference")
        self.sources = list(sources)
        self.references = [list(texts) for texts in references]
        self._vocabularies = (source_vocabulary, target_vocabulary)
        self._planned: tuple[tuple[Batching, int], Plan] | None = None

    def __len__(self) -> int:
        return len(self.sources)

    def batches(self, config: TranslationConfig) -> Plan:
        """Every source once, with its first reference, both cut to data.max_length."""
        batching, limit = Batching.of(config.train)._replace(pool=0), config.data.max_length
        if self._planned is None or self._planned[0] != (batching, limit):
            sides = (self.sources, [texts[0] for texts in self.references])
            source, target = (
                Encoded.of([ids[:limit] for ids in vocabulary.encode(texts)])
                for vocabulary, texts in zip(self._vocabularies, sides, strict=True)
            )
            layout = lay_out(source.lengths, target.lengths, batching, _MOST_SHAPES)
            self._planned = (batching, limit), Plan(source, target, layout)
        return self._planned[1]

"""The sentences that a translation model is evaluated on."""

from collections.abc import Sequence

from gputui.engine.tasks.translation.config import TranslationConfig
from gputui.engine.tasks.translation.data.batches import PairBatchPlan
from gputui.engine.tasks.translation.data.buckets import BatchSettings, choose_buckets
from gputui.engine.tasks.translation.data.encoded import EncodedSentences
from gputui.engine.tasks.translation.data.vocabulary import Vocabulary

_MAX_SHAPES = 4


class EvalSentences:
    """Source sentences, each with at least one reference. Any of the texts may be empty."""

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
        self._cached_plan: tuple[tuple[BatchSettings, int], PairBatchPlan] | None = None

    def __len__(self) -> int:
        return len(self.sources)

    def batches(self, config: TranslationConfig) -> PairBatchPlan:
        """Batches every source with its first reference, both cut to data.max_length."""
        settings, limit = BatchSettings.of(config.train)._replace(pool=0), config.data.max_length
        if self._cached_plan is None or self._cached_plan[0] != (settings, limit):
            sides = (self.sources, [texts[0] for texts in self.references])
            source, target = (
                EncodedSentences.of([ids[:limit] for ids in vocabulary.encode(texts)])
                for vocabulary, texts in zip(self._vocabularies, sides, strict=True)
            )
            buckets = choose_buckets(source.lengths, target.lengths, settings, _MAX_SHAPES)
            self._cached_plan = (settings, limit), PairBatchPlan(source, target, buckets)
        return self._cached_plan[1]

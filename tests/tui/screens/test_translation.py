"""What a translation run's screen shows, at 80 × 24 unless a test says otherwise."""

import re

from rich.cells import cell_len

from gputui.engine.events import Started

PANEL = "LatestTranslations"
SETS = {"news": {"loss": 2.25, "bleu": 31.5}, "talks": {"loss": 1.75, "bleu": 9.0}}


async def test_every_panel_fits_80_by_24(record, dashboard):
    async with dashboard(record("pairs").three_translated_rounds().run) as viewer:
        await viewer.sees("✓ 3 0.400 88.20 0.003", "Ledger")
        await viewer.sees("CPU 1", "TowerTable")
        await viewer.sees("started on", "RunLog")
        assert "loss 0.355 BLEU 88.20 ● running" in viewer.words("RunHeader")
        assert "round valid BLEU lr" in viewer.words("Ledger")
        assert "loss (nats/token)" in viewer.words("LossChart")
        assert viewer.words("MetricChart").count("●") == 4
        assert "highest 88.20" in viewer.words("MetricChart")
        assert "real/padded real" in viewer.words("TowerTable")
        assert re.search("CPU 1 8–15 8.20k ▇+ 0.365 1.78k/2.00k 89%", viewer.words("TowerTable"))
        await viewer.sees(
            "1 src the red cat sleeps ref el gato rojo duerme ✓ out el gato rojo duerme "
            "2 src we see two white houses ref vemos dos casas blancas out vemos dos casas blancos",
            PANEL,
        )


async def test_a_wide_screen_has_units_whole_labels_and_named_sets(record, dashboard):
    async with dashboard(record().three_translated_rounds(sets=SETS).run, (160, 48)) as viewer:
        await viewer.sees("valid best BLEU news BLEU talks BLEU lr", "Ledger")
        await viewer.sees("✓ 3 0.450 0.400 0.400 88.20 31.50 9.00 0.003", "Ledger")
        await viewer.sees("1 source the red cat sleeps reference el gato", PANEL)
        assert "loss 0.355 nats/token BLEU 88.20 lr 0.003" in viewer.words("RunHeader")


async def test_a_language_models_named_sets_show_their_loss(record, dashboard):
    recording = record()
    recording.decide_with_scores(1, 1.5, None, sets={"news": {"loss": 2.25}})
    async with dashboard(recording.run, (160, 48)) as viewer:
        await viewer.sees("valid best news lr ✓ 1 100 1.550 1.500 1.500 2.250 0.003", "Ledger")


async def test_the_ledger_shows_the_metric_that_the_gate_uses(record, dashboard):
    recording = record().three_translated_rounds()
    async with dashboard(recording.run, (160, 48)) as viewer:
        await viewer.sees("valid best BLEU lr", "Ledger")
        recording.decide_with_scores(4, 0.3, 80.0, accepted=False, metric="chrf", best_score=94.1)
        await viewer.sees("valid BLEU chrF best lr", "Ledger")
        await viewer.sees("88.20 94.10 0.003 ✗ 4 0.350 0.300 80.00 90.00 94.10 0.003", "Ledger")
        await viewer.sees("✗", "MetricChart")
        await viewer.resize(80, 24)
        await viewer.sees("round valid chrF lr", "Ledger")


async def test_rounds_without_a_score_leave_the_bleu_chart_empty(record, dashboard):
    recording = record()
    recording.set_heartbeat(task="translation")
    recording.step(5, 2.0)
    recording.decide_with_scores(1, 1.5, None)
    async with dashboard(recording.run) as viewer:
        await viewer.sees("✓ 1 1.500 n/a", "Ledger")
        await viewer.sees("no score yet", "MetricChart")
        await viewer.sees("no translations yet", PANEL)
        await viewer.sees("2.000 n/a n/a n/a", "TowerTable")


async def test_sentences_are_shown_as_text_and_an_empty_one_is_named(record, dashboard):
    recording = record().three_translated_rounds()
    recording.translate(("[/b] [$x]", "\x1b[2J\n\x9b", ""))
    async with dashboard(recording.run) as viewer:
        await viewer.sees(r"src [/b] [$x] ref \x1b[2J\x0a\x9b out (empty)", PANEL)


async def test_wide_characters_wrap_whole_inside_the_border(record, dashboard):
    recording = record().three_translated_rounds()
    sentence = "a" + "猫が眠っている。" * 4
    recording.translate(("e\u0301 🐈", sentence, sentence))
    async with dashboard(recording.run) as viewer:
        await viewer.sees("猫", PANEL)
        lines = viewer.text(PANEL).splitlines()
        assert {cell_len(line) for line in lines} == {47}
        assert all(line.endswith("│") for line in lines[1:-1])
        assert viewer.words(PANEL).replace(" ", "").count(sentence) == 2


async def test_words_that_the_reference_lacks_are_underlined(record, dashboard):
    recording = record().three_translated_rounds()
    recording.translate(
        ("", "dos casas blancas.", "dos blancos casas"), ("", "猫が眠る", "犬が眠る")
    )
    async with dashboard(recording.run) as viewer:
        await viewer.sees("犬", PANEL)
        strips = viewer.app.screen._compositor.render_strips()
        marked = [piece.text for strip in strips for piece in strip if piece.style.underline]
        assert marked == ["blancos", "犬"]


async def test_what_a_restart_abandoned_leaves_the_screen(record, dashboard):
    recording = record().three_translated_rounds()
    async with dashboard(recording.run) as viewer:
        await viewer.sees("el gato", PANEL)
        recording.write(Started(format=1, step=200))
        await viewer.sees("no translations yet", PANEL)
        await viewer.sees("highest 67.87", "MetricChart")


async def test_any_size_is_survived(record, dashboard):
    async with dashboard(record().three_translated_rounds(sets=SETS).run) as viewer:
        await viewer.sees("el gato", PANEL)
        await viewer.resize(50, 24)
        await viewer.stops_seeing("translations")
        await viewer.sees("highest 88.20")
        for size in [(64, 20), (12, 6), (1, 1), (200, 2), (80, 24)]:
            await viewer.resize(*size)
        await viewer.sees("el gato", PANEL)


async def test_the_list_gives_each_loss_its_unit_and_translation_its_bleu(record, dashboard):
    record("pairs").three_translated_rounds()
    record("prose").three_rounds()
    async with dashboard(size=(160, 48)) as viewer:
        await viewer.sees("0.400 nats/token 88.20 <1m", "RunTable")
        await viewer.sees("1.733 nats/byte <1m", "RunTable")
        await viewer.resize(80, 24)
        await viewer.sees("0.400 88.20", "RunTable")

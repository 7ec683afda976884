import numpy as np
import pytest
from handmade import sentences

from boundlm import InputError
from boundlm.corpus.checking import check_content
from boundlm.corpus.reading import Reading
from boundlm.corpus.store import open_store
from boundlm.corpus.tokenizer import ByteTokenizer
from boundlm.ingest.prepare import open_corpus
from boundlm.predictors.writing import given_by
from boundlm.studies.corpora import derive
from boundlm.studies.grid import PRESETS, load_grid
from boundlm.studies.plan import make_plan
from boundlm.studies.running import STUDIES
from boundlm.studies.tables import bits_to_reach

TEXTS, KEEP = sentences(300), Reading(duplicates="keep")


def plan(study, preset="laptop", grid=None, source=TEXTS, **options):
    settings, given = load_grid(study, preset, grid, options), given_by(ByteTokenizer(), None)
    return make_plan(study, settings, open_corpus(source, None, KEEP), given)


def derived(folder, variant, source=TEXTS, count=300):
    part = derive(open_corpus(source, None, KEEP), ByteTokenizer(), variant, count, 0)
    open_corpus(part, None, out=folder / variant)
    corpus = open_store(folder / variant)
    check_content(corpus, None)
    return corpus, [ByteTokenizer().decode(corpus.document(index)) for index in range(count)]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("study", STUDIES)
def test_every_preset_plans_distinct_runs(study, preset):
    trials = plan(study, preset).trials
    runs = {(trial.corpus, trial.question, trial.recipe, trial.seed) for trial in trials}
    assert len(runs) == len({trial.folder for trial in trials}) == len(trials) > 1


@pytest.mark.parametrize("preset", PRESETS)
def test_scale_has_four_sizes_and_several_seeds_at_equal_tokens_without_tables(preset):
    trials = plan("scale", preset).trials
    assert len({trial.recipe.network.architecture for trial in trials}) >= 4
    assert len({trial.seed for trial in trials}) > 1
    (training,) = {trial.recipe.training for trial in trials}
    assert training.steps
    assert not any(trial.recipe.tables.frequencies for trial in trials)


@pytest.mark.parametrize("study", STUDIES)
def test_no_run_of_a_laptop_preset_depends_on_the_clock(study):
    assert None not in {trial.recipe.training.steps for trial in plan(study).trials}


@pytest.mark.parametrize(("samples", "delta"), [(239, 0.05 / 5), (240, 0.05), ("all", 0.05)])
def test_competing_runs_share_delta_only_when_subsampled(samples, delta):
    trials = plan("methods", samples=samples, holdout=60).trials
    assert {trial.question.delta for trial in trials} == {delta}


def test_a_sweep_replaces_the_presets_and_outranks_a_recipes_conditions():
    grid = {"sweep": {"parameterisation.dimension": [5, 6]}, "inequalities": ["hoeffding"]}
    grid["recipe"] = {"when": {"hoeffding": {"parameterisation": {"dimension": 9}}}}
    trials = plan("size", grid=grid).trials
    assert [trial.recipe.parameterisation.dimension for trial in trials] == [5, 6]


@pytest.mark.parametrize("recipe", [{"extends": "default"}, {"extends": "default", "minutes": 1}])
def test_the_default_recipe_on_a_base_is_a_compressed_fine_tune(recipe):
    (trial,) = plan("data", grid={"rows": [{"name": "a", "recipe": recipe}]}, base="any").trials
    assert trial.recipe.parameterisation.dimension and not trial.recipe.model_dump().get("replay")


def test_a_grid_file_finds_a_recipe_beside_it(tmp_path):
    (tmp_path / "mine.toml").write_text("training.levels = 7")
    (tmp_path / "grid.toml").write_text('[[rows]]\nname = "../a"\nrecipe.extends = "mine.toml"')
    (trial,) = plan("size", grid=tmp_path / "grid.toml").trials
    assert (trial.recipe.training.levels, trial.folder) == (7, "rows/01-a")


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ({"rows": []}, "rows"),
        ({"seedz": 2}, "seedz"),
        ({"sweep": {"training": {"price": 3}}}, "sweep.training.price must be a list"),
        ({"rows": [{"name": "a"}, {"name": "a"}]}, "same name"),
        ({"rows": [{"name": "a", "recipe": {"training": {"price": -1}}}]}, "row 'a'.*price"),
        ({"rows": [{"name": "a", "recipe": {"network": {"random_start": True}}}]}, "--base"),
        ({"rows": [{"name": "a", "recipe": {"replay": {}}}]}, "replay"),
        ({"rows": [{"name": "a", "corpus": "labelled"}], "unit": "token"}, "--unit token"),
    ],
)
def test_a_bad_grid_is_refused_with_its_cause(grid, cause):
    with pytest.raises(InputError, match=cause):
        plan("size", grid=grid)


def test_shuffling_keeps_each_documents_words(tmp_path):
    _, texts = derived(tmp_path, "shuffled-words")
    assert [sorted(text.split()) for text in texts] == [sorted(text.split()) for text in TEXTS]
    assert sum(map(str.__ne__, texts, TEXTS)) > 100


def test_noise_keeps_the_lengths_and_uses_every_token(tmp_path):
    corpus, _ = derived(tmp_path, "noise")
    assert np.array_equal(corpus.offsets, open_corpus(TEXTS, None, KEEP).offsets)
    assert len(np.unique(corpus.tokens)) == 257


@pytest.mark.parametrize("own_labels", [True, False])
def test_shuffled_labels_keep_the_documents_and_lose_the_link(tmp_path, own_labels):
    source = [(text, str("cat" in text)) for text in TEXTS] if own_labels else TEXTS
    real, texts = derived(tmp_path, "labelled", source)
    shuffled, _ = derived(tmp_path, "shuffled-labels", source)
    truth = ["cat" in text for text in texts] if own_labels else list(map(str.__eq__, texts, TEXTS))
    assert real.labels.tolist() == truth
    assert np.array_equal(real.tokens, shuffled.tokens)
    assert real.labels.sum() == shuffled.labels.sum()
    assert abs(np.corrcoef(real.labels, shuffled.labels)[0, 1]) < 0.2
    part, some = derived(tmp_path, "text", source, 30)
    assert part.labels is None and set(some) < set(TEXTS)


@pytest.mark.parametrize(("target", "bits"), [(6, 100), (4, 1000), (3, 10_000), (2.9, None)])
def test_bits_to_reach_a_loss_are_interpolated_and_never_extrapolated(target, bits):
    assert bits_to_reach([(10_000, 3.0), (100, 5.0)], target) == pytest.approx(bits)

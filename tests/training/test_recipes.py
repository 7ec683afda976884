import itertools

import pytest

from boundlm import InputError
from boundlm.training.recipe import CONDITIONS, load_recipe, recipe_names


@pytest.mark.parametrize("name", recipe_names())
def test_every_packaged_recipe_is_valid_under_every_condition(name):
    for chosen in itertools.product([False, True], repeat=len(CONDITIONS)):
        recipe = load_recipe(name, itertools.compress(CONDITIONS, chosen))
        assert recipe.parameterisation.roles or chosen[CONDITIONS.index("classifier")]


def test_the_comparisons_keep_their_form_under_hoeffding():
    assert load_recipe("sublora", ["hoeffding"]).parameterisation.dimension < 500
    assert not load_recipe("sublora", ["hoeffding"]).tables.frequencies
    for name in ("lora", "original"):
        assert load_recipe(name, ["hoeffding"]).parameterisation.dimension == 0


def test_a_file_extends_a_recipe_however_it_was_saved(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes(b'\xef\xbb\xbfextends = "SubLoRA"\r\n[parameterisation]\r\nrank = 7\r\n')
    recipe = load_recipe(path)
    assert (recipe.parameterisation.rank, recipe.training.quantiser) == (7, "levels")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[network]\ncontext = 8\nstride = 9", "stride must be at most the context"),
        ("[training]\nlearnig_rate = 1", "training.learnig_rate"),
        ("[training]\nlearning_rate = nan", "training.learning_rate"),
        ("[when.tuesday]\nminutes = 1", "must name one of"),
        ('extends = "mine.toml"', "in a circle"),
        ('extends = "missing"', "There is no recipe 'missing'"),
        ("minutes = ", "as TOML"),
    ],
)
def test_a_bad_recipe_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "mine.toml")

"""Method files, the precedence of settings, and the planning of experiments."""

from types import SimpleNamespace

import polars as pl
import pytest

from hetmatch_tf.cli.compare import read_flag_file
from hetmatch_tf.cli.main import COMMANDS
from hetmatch_tf.compare.experiments import merge_settings, plan_experiments
from hetmatch_tf.compare.methods import EXPERIMENTS_DIRECTORY, METHOD_NAMES, load_methods, load_recipes
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.ragged import RaggedArray

METHOD_FILES = sorted((EXPERIMENTS_DIRECTORY / "methods").glob("*.flags"))
METHODS_WITHOUT_SIAMESE_LAYER = ("dssm", "han", "intentgc", "no_siamese")


def plan_all_experiments(graph):
    """Returns the experiments of all methods and recipes, by (recipe, method name)."""
    experiments = plan_experiments(
        load_methods([], read_flag_file), load_recipes([], read_flag_file), {}, graph
    )
    return {(experiment.recipe, experiment.method.name): experiment for experiment in experiments}


def test_every_method_file_is_registered_with_title_and_description():
    trained_methods = [method for method in load_methods([], read_flag_file) if method.flags is not None]
    assert len(METHOD_FILES) == 14
    assert {method.name for method in trained_methods} == {path.stem for path in METHOD_FILES}
    assert len({method.title for method in trained_methods}) == 14
    assert all(method.description.endswith(".") for method in trained_methods)


@pytest.mark.parametrize("path", METHOD_FILES, ids=lambda path: path.stem)
def test_run_command_accepts_method_file_after_paper_recipe(path):
    arguments = [
        "--logs=a",
        "--out=b",
        f"--flagfile={EXPERIMENTS_DIRECTORY}/paper.flags",
        f"--flagfile={path}",
    ]
    settings = COMMANDS["run"].parse_arguments("run", arguments).settings.to_flat_dict()
    expected = {
        "width": 64,
        "latent": 16,
        "neighbours": 10,
        "learning_rate": 0.003,
        "negatives": 5,
        "hide": 0.3,
    }
    expected["siamese"] = 0 if path.stem in METHODS_WITHOUT_SIAMESE_LAYER else 3
    assert {name: settings[name] for name in expected} == expected


def test_load_methods_sorts_built_in_methods_before_user_files(tmp_path):
    path = tmp_path / "wide.flags"
    path.write_text("--latent=64\n")
    methods = load_methods([str(path), "hetmatch", "popularity", "hetmatch"], read_flag_file)
    assert [method.name for method in methods] == ["popularity", "hetmatch", "wide.flags"]
    assert methods[-1].flags == {"ranker": "none", "latent": 64}


def test_load_methods_rejects_duplicate_file_names():
    with pytest.raises(InputError, match=r"2 files named wide\.flags"):
        load_methods(["a/wide.flags", "b/wide.flags"], lambda path: {})


def test_merge_settings_prefers_user_then_recipe_then_method():
    method_flags = {"scale": 5.0, "width": 10, "latent": 2}
    towers = merge_settings(method_flags, {"width": 20, "latent": 4}, {"latent": 6}).towers
    assert (towers.scale, towers.width, towers.latent) == (5, 20, 6)


def test_merge_settings_preserves_identity_flags():
    method_flags = {"convolution": "none", "siamese": 0}
    towers = merge_settings(method_flags, {"convolution": "han", "siamese": 3}, {"siamese": 7}).towers
    assert (towers.convolution, towers.siamese) == ("none", 0)
    assert merge_settings({"siamese": 2}, {}, {"siamese": 7}).towers.siamese == 7


def test_plan_experiments_gives_methods_of_one_recipe_equal_steps(training_graph):
    experiments = plan_all_experiments(training_graph)
    assert len(METHOD_NAMES) == 18
    assert len(experiments) == 4 + 14 + 12  # Classical, default recipe, and paper's recipe without rankers.
    assert not any(each.unsupported_reason or each.duplicate_of for each in experiments.values())

    train_settings = [each.settings.train for each in experiments.values() if each.settings]
    # The paper's recipe stops early, so it gets the largest limit.
    assert {(settings.steps, settings.early_stopping) for settings in train_settings} == {
        (80, 0),
        (20_000, 150),
    }
    assert {settings.refit for settings in train_settings} == {0}


def test_plan_experiments_marks_unsupported_and_duplicates_on_bids_without_text(training_graph):
    no_text = RaggedArray.create_empty(1)
    training_graph.relations = ["ad_bid", "keyword_bid"]
    training_graph.get_texts = lambda _node: SimpleNamespace(title=no_text, description=no_text, tags=no_text)
    experiments = plan_all_experiments(training_graph)

    unsupported = {
        name for (recipe, name), each in experiments.items() if each.unsupported_reason and recipe != "paper"
    }
    assert unsupported == {"term_match", "dssm", "click_view", "item_metapaths"}
    assert not experiments["paper", "dssm"].unsupported_reason  # The paper's recipe embeds ad ids.
    duplicates = {key: each.duplicate_of.name for key, each in experiments.items() if each.duplicate_of}
    assert duplicates == {("defaults", "bid_metapaths"): "hetmatch", ("paper", "bid_metapaths"): "hetmatch"}


def test_plan_experiments_marks_all_unsupported_without_validation_pairs(training_graph):
    training_graph.get_target_pairs = lambda validation: pl.DataFrame()
    reasons = {each.unsupported_reason for each in plan_all_experiments(training_graph).values()}
    assert reasons == {"The logs are too small to hold out any pairs."}

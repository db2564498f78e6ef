import re
from pathlib import Path

import pytest
from making import at

from thaw.config import merge_values, parse_assignments, setting_names, settings_from, variants
from thaw.runtime import hub
from thaw_core.errors import InputError
from thaw_core.settings import Settings


def given(*assignments, config=None):
    return settings_from(merge_values(config, {"profile": "cpu"}, parse_assignments(assignments)))


def test_set_overrides_the_file_which_overrides_the_defaults(tmp_path):
    config = tmp_path / "thaw.toml"
    config.write_text("\ufeffseed = 3\r\n[train]\r\nepochs = 4\r\nwidth = 32\r\n")
    settings = given(
        "train.epochs=5", 'runs=["default","popular"]', "judge.model=a/b", config=config
    )
    assert (settings.seed, settings.train.epochs, settings.train.width) == (3, 5, 32)
    assert (settings.runs, settings.judge.model) == (("popular", "default"), "a/b")


@pytest.mark.parametrize(
    "cut", ["1970-01-02", '"1970-01-02"', "1970-01-02T01:00:00+01:00", "86400"]
)
def test_a_cut_is_utc_however_it_is_written(cut):
    assert given(f"split.cut={cut}").split.cut == at(86400)


def test_the_gpu_profile_judges_the_papers_share_unless_told_otherwise():
    assert given().sample.max_queries > 0
    sample = given("profile=gpu", "sample.candidates=3").sample
    assert (sample.share, sample.max_queries, sample.candidates) == (0.2, 0, 3)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.epoch=3", "did you mean 'train.epochs'"),
        ("epochs=3", "did you mean 'train.epochs'"),
        ("sweep.train.sed=[1]", "did you mean 'train.seed'"),
        ('sweep.runs=[["popular"]]', "cannot be swept"),
        ('runs=["sasrec"]', "did you mean 'sasrec-id'"),
        ("runs=default", "list"),
        ("train.width=800000000", "at most 4,096"),
        ("train.layers=100000", "at most 64"),
        ("train.learning_rate=1e30", "at most 1"),
        ("train.negative_count=99999999999", "at most"),
        ("serving.new_days=1e300", "at most"),
        ("serving.new_events=99999999999999999999", "at most"),
        ("serving.now=0001-01-01T00:00:00+01:00", "1900 to 2200"),
        ("train.epochs=0", "train.epochs cannot be 0"),
        ("train.epochs=true", "train.epochs cannot be True"),
        ("train.learning_rate=nan", "finite"),
        ("split.cut=20140131", "split.cut cannot be"),
        ("judge.lift_template='{history} x'", "must end with"),
        ("judge.choice_template='{history} {a}'", "must hold"),
        ("judge.lift_template='{user_id} {history}'", "must hold"),
        ("judge.engine=server", "go together"),
        ("judge.url=http://me:secret@127.0.0.1/v1", "^(?!.*secret).*THAW_API_KEY"),
        ("seed", "has no value"),
        ("judge.lift_template='{noun:d} {history}'", "take no format"),
        ("judge.model=", "must be a name"),
        ("judge.noun=\udcff", "cannot be read"),
        ("judge.server_options.messages=1", "sets `messages` itself"),
        ("judge.server_options.day=2024-01-31", "judge.server_options"),
        ("judge.vllm_options.x=nan", "finite"),
        ("audit.pairs=99999999999", "at most 2,147,483,647"),
        ("sample.max_queries=99999999999", "at most"),
        ("resources.partitions=99999999999", "at most"),
        ("resources.train_workers=99999", "at most"),
        ("resources.server_timeout=1e300", "at most"),
        ("resources.spark_memory=1m", "between 512m"),
        ("resources.spark_memory=99999999g", "between 512m"),
        pytest.param("seed=" + "9" * 5000, "seed cannot be", id="many digits"),
        pytest.param("seed=0x" + "f" * 5000, "cannot be read", id="many hex digits"),
        pytest.param("runs=" + "[" * 5000, "runs cannot be", id="deep list"),
        pytest.param("judge.vllm_options" + ".a" * 5000 + "=1", "too many", id="deep name"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        given(assignment)


@pytest.mark.parametrize("table", ["judge.vllm_options", "resources.spark_conf"])
def test_a_table_that_is_also_given_a_value_is_refused(table):
    with pytest.raises(InputError, match="give just one"):
        given(f"{table}=3", f"{table}.a=1")


@pytest.mark.parametrize("name", ["x" * 5000, "~no-such-user/model"], ids=["long", "home"])
def test_a_model_name_that_is_no_path_is_just_not_found(name):
    assert hub.folder(given(f"judge.model={name}").judge) is None


def test_a_stored_plan_opens_with_values_that_are_now_refused():
    stored = '{"sample": {"max_queries": 99999999999}, "resources": {"spark_memory": "1m"}}'
    assert Settings.model_validate_json(stored).resources.spark_memory == "1m"


def test_a_sweep_changes_one_setting_at_a_time_and_drops_another_models_revision():
    base = given("judge.revision=abc", "sweep.train.seed=[1]", 'sweep.judge.model=["big"]')
    (_, _, seeded), (_, _, judged) = variants(base)
    assert (seeded.train.seed, seeded.judge) == (1, base.judge)
    assert (judged.train.seed, judged.judge.model, judged.judge.revision) == (0, "big", None)


def test_vllms_own_options_pass_through():
    swept = given("judge.vllm_options.max_num_seqs=4", "sweep.seed=[1]")
    assert next(variants(swept))[2].judge.vllm_options == {"max_num_seqs": 4}


def test_the_manual_lists_exactly_the_settings_that_exist():
    manual = (Path(__file__).parents[3] / "docs/settings.md").read_text()
    assert set(re.findall(r"^\| `([\w.]+)` \|", manual, re.MULTILINE)) == set(
        setting_names(Settings)
    )

import re
from pathlib import Path

import pytest
from making import at

from thaw.config import gather, parse_assignments, setting_names, settings_from, variants
from thaw_core.errors import InputError
from thaw_core.settings import Settings


def given(*assignments, config=None):
    return settings_from(gather(config, {"profile": "cpu"}, parse_assignments(assignments)))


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
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        given(assignment)


def test_a_sweep_changes_one_setting_at_a_time_and_drops_another_models_revision():
    base = given("judge.revision=abc", "sweep.train.seed=[1]", 'sweep.judge.model=["big"]')
    (_, _, seeded), (_, _, judged) = variants(base)
    assert (seeded.train.seed, seeded.judge) == (1, base.judge)
    assert (judged.train.seed, judged.judge.model, judged.judge.revision) == (0, "big", None)


def test_vllms_own_options_pass_through():
    swept = given("judge.vllm_options.max_num_seqs=4", "sweep.seed=[1]")
    assert next(variants(swept))[2].judge.vllm_options == {"max_num_seqs": 4}


def test_the_manual_lists_exactly_the_settings_that_exist():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert set(re.findall(r"^\| `([\w.]+)` \|", manual, re.MULTILINE)) == set(
        setting_names(Settings)
    )

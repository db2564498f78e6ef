"""The settings that a refit inherits."""

import pytest
from making import at

from thaw.config import settings_from
from thaw.serving import inheriting
from thaw.serving.manifest import ServingModel
from thaw_core.errors import InputError

FIRST = {"profile": "cpu", "runs": ["default-no-llm"], "split.allow_repeats": True, "serving.k": 20}


def fit_of(**more):
    settings = settings_from(FIRST | more)
    times = dict.fromkeys(["fitted_at", "last_event"], at(0))
    run = settings.runs[0]
    return ServingModel(run=run, settings=settings, embed=settings.embed, targets=None, **times)


def refit(fit, **given):
    return inheriting.for_recommend(given, None, fit)[0]


def test_a_refit_keeps_the_folders_settings_and_says_what_it_is_told_to_change():
    fit = fit_of(**{"ingest.date_order": "dmy"})
    assert refit(fit) == fit.settings
    changed = refit(fit, **{"serving.k": 5, "split.allow_repeats": False})
    assert changed.ingest.date_order == "dmy"
    assert inheriting.what_changed(fit.settings, changed).endswith(
        "split.allow_repeats from true to false; serving.k from 20 to 5."
    )


def test_what_was_given_for_one_command_is_not_inherited():
    fit = fit_of(**{"serving.now": "2025-01-01", "serving.log": "whole", "resources.partitions": 3})
    assert refit(fit) == fit_of().settings


def test_a_new_value_voids_what_went_with_the_old_one():
    fit = fit_of(**{"embed.revision": "abc", "exposure.share": 0.3})
    assert refit(fit, **{"embed.model": "other"}).embed.revision is None
    assert refit(fit, **{"exposure.max_warm_loss": 0.1}).exposure.share is None
    assert refit(fit, profile="gpu").judge == settings_from({"profile": "gpu"}).judge


def test_files_that_add_to_the_log_cannot_change_what_its_events_count_for():
    fit = fit_of()
    with pytest.raises(InputError, match="give the whole log"):
        inheriting.for_changes(refit(fit, **{"events.min_rating": 3}), fit)

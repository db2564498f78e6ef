"""Find the class of a run's model.

Every module of this package is searched for a `Recommender` or a `BaseBackbone` that declares a
`name`. So a new model is one file here and one entry in `thaw_core.settings.runs`.
"""

from importlib import import_module
from inspect import getmembers, isclass
from pkgutil import iter_modules

from thaw_core import models
from thaw_core.models.backbone import BaseBackbone
from thaw_core.models.recommender import Recommender
from thaw_core.settings.runs import Run


def model_class(run: Run) -> type[Recommender] | type[BaseBackbone]:
    """The class whose `name` is `run.model`.

    Raises:
        LookupError: Unless exactly one class has that name.
    """
    found = {
        member
        for module in iter_modules(models.__path__, f"{models.__name__}.")
        for _, member in getmembers(import_module(module.name), isclass)
        if vars(member).get("name") == run.model and issubclass(member, Recommender | BaseBackbone)
    }
    if len(found) != 1:
        raise LookupError(f"{len(found)} classes in thaw_core.models are named {run.model!r}.")
    return found.pop()


def backbone_class(run: Run) -> type[BaseBackbone]:
    """The backbone of a run that has one."""
    found = model_class(run)
    assert issubclass(found, BaseBackbone), f"{run.model} is no backbone"
    return found

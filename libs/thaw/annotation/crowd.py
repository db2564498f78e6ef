"""SageMaker Ground Truth, as a custom labeling job with no Lambda function.

Then each line of the output manifest is its input line, plus a reference to a file with every
worker's answer.
"""

import json
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Any

from thaw.runtime.workspace import Workspace
from thaw.stages.propose import proposed
from thaw_core.errors import InputError
from thaw_core.io.files import replacing
from thaw_core.io.storage import StoredPath
from thaw_core.similarity.proposing import is_on_the_web
from thaw_core.similarity.votes import AUTOMATION, PEOPLE

TEMPLATE = "template.liquid.html"
NONE = "None of the above"
_RESPONSES = "annotations/worker-response"


def write(workspace: Workspace, folder: Path) -> list[Path]:
    # In the order of their hashes, which spreads the attention checks among the others.
    lines = map(_line, sorted(proposed(workspace), key=lambda task: task["task"]))
    contents = {
        folder / "input.manifest": "".join(json.dumps(line) + "\n" for line in lines),
        folder / TEMPLATE: (files(__package__) / TEMPLATE).read_text(encoding="utf-8"),
    }
    if folder.is_relative_to(workspace.table("")):
        raise InputError(f"{folder} is among this folder's tables: give --to another.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in contents.items():
            with replacing(path) as draft:
                draft.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{folder} cannot be written ({error}): give --to another.") from error
    return list(contents)


def _line(task: dict[str, Any]) -> dict[str, Any]:
    """Workers cannot see pictures that are files here."""
    source, *options = (
        item | {"image": item["image"] if is_on_the_web(item["image"]) else None}
        for item in task["shown"]
    )
    line = {"source": source.pop("title"), **source, "options": options}
    return line | {name: task[name] for name in ("query", "candidates")}


def votes(
    location: StoredPath, manifest: str, lines: Iterable[dict[str, Any] | str]
) -> Iterator[dict[str, Any] | str]:
    """The votes of an output manifest. A line with no reference has not been labelled yet."""
    for line in lines:
        if isinstance(line, str):
            yield line
            continue
        for name, about in line.items():
            if not name.endswith("-metadata") or not isinstance(about, dict):
                continue
            if line.get(name.removesuffix("-metadata")) and "worker-response-ref" not in about:
                raise InputError(
                    f"{manifest} is from a job with a post-annotation Lambda, which hides the "
                    "workers' own answers: run the job without one."
                )
            label = PEOPLE if about.get("human-annotated") == "yes" else AUTOMATION
            if reference := about.get("worker-response-ref"):
                for answer in _answers(location, manifest, str(reference)):
                    yield _vote(line, answer, label)


def _answers(location: StoredPath, manifest: str, reference: str) -> list[Any]:
    """Only files of the manifest's own job are read, wherever the reference points."""
    job = PurePosixPath(manifest).parent.parent.parent
    within = PurePosixPath(reference.partition(f"/{_RESPONSES}/")[2])
    if not within.parts or within.is_absolute() or ".." in within.parts:
        raise InputError(f"{manifest} refers to {reference[:200]}, which is no worker's response.")
    path = str(job / _RESPONSES / within)
    try:
        with location.open(path) as stream:
            return list(json.loads(stream.read())["answers"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"The workers' answers in {path} cannot be read: copy the job's whole output folder, "
            "as with aws s3 sync, or give the manifest's s3:// address."
        ) from error


def _vote(line: dict[str, Any], answer: Any, label: str) -> dict[str, Any] | str:
    try:
        options = {str(n): item for n, item in enumerate(line["candidates"], 1)} | {NONE: None}
        choice = options[answer["answerContent"]["choice"]["label"]]
        vote = {"choice": choice, "reviewer": answer["workerId"], "labelled_by": label}
        return vote | {name: line[name] for name in ("query", "candidates")}
    except (LookupError, TypeError):
        return json.dumps(answer)

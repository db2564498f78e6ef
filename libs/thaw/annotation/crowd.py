"""Write the input of a SageMaker Ground Truth custom labeling job, and read its output.

The job must have no Lambda function. Each line of its output manifest is then the input line, plus
a reference to a file with every worker's answer.
"""

import json
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Any

from thaw.runtime.workspace import Workspace
from thaw.stages.propose import read_review_tasks
from thaw_core.errors import InputError
from thaw_core.io.files import replacing
from thaw_core.io.storage import StoredPath
from thaw_core.similarity.proposing import is_web_url
from thaw_core.similarity.votes import AUTOMATION, PEOPLE

TEMPLATE = "template.liquid.html"
NONE = "None of the above"
_RESPONSES = "annotations/worker-response"


def write(workspace: Workspace, folder: Path) -> list[Path]:
    """Write the input manifest and the task template into `folder`, and return their paths."""
    # Sorting by hash spreads the attention checks among the other tasks.
    lines = map(_manifest_line, sorted(read_review_tasks(workspace), key=lambda task: task["task"]))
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


def _manifest_line(task: dict[str, Any]) -> dict[str, Any]:
    """Return a task's manifest line.

    Local pictures are left out, since workers cannot load them.
    """
    source, *options = (
        item | {"image": item["image"] if is_web_url(item["image"]) else None}
        for item in task["shown"]
    )
    line = {"source": source.pop("title"), **source, "options": options}
    return line | {name: task[name] for name in ("query", "candidates")}


def read_votes(
    location: StoredPath, manifest: str, lines: Iterable[dict[str, Any] | str]
) -> Iterator[dict[str, Any] | str]:
    """Yield the votes of an output manifest. Lines with no answers yet are skipped.

    A line or an answer that cannot be parsed is yielded as text.
    """
    for line in lines:
        if isinstance(line, str):
            yield line
            continue
        for name, metadata in line.items():
            if not name.endswith("-metadata") or not isinstance(metadata, dict):
                continue
            if line.get(name.removesuffix("-metadata")) and "worker-response-ref" not in metadata:
                raise InputError(
                    f"{manifest} is from a job with a post-annotation Lambda, which hides the "
                    "workers' own answers: run the job without one."
                )
            label = PEOPLE if metadata.get("human-annotated") == "yes" else AUTOMATION
            if reference := metadata.get("worker-response-ref"):
                for answer in _read_worker_answers(location, manifest, str(reference)):
                    yield _to_vote_row(line, answer, label)


def _read_worker_answers(location: StoredPath, manifest: str, reference: str) -> list[Any]:
    """Read the workers' answers from the manifest's own job folder, wherever `reference` points."""
    job = PurePosixPath(manifest).parent.parent.parent
    relative = PurePosixPath(reference.partition(f"/{_RESPONSES}/")[2])
    if not relative.parts or relative.is_absolute() or ".." in relative.parts:
        raise InputError(f"{manifest} refers to {reference[:200]}, which is no worker's response.")
    path = str(job / _RESPONSES / relative)
    try:
        with location.open(path) as stream:
            return list(json.loads(stream.read())["answers"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"The workers' answers in {path} cannot be read: copy the job's whole output folder, "
            "as with aws s3 sync, or give the manifest's s3:// address."
        ) from error


def _to_vote_row(line: dict[str, Any], answer: Any, label: str) -> dict[str, Any] | str:
    try:
        options = {str(n): item for n, item in enumerate(line["candidates"], 1)} | {NONE: None}
        choice = options[answer["answerContent"]["choice"]["label"]]
        vote = {"choice": choice, "reviewer": answer["workerId"], "labelled_by": label}
        return vote | {name: line[name] for name in ("query", "candidates")}
    except (LookupError, TypeError):
        return json.dumps(answer)

"""Fail when a stage's output changes and its version does not.

    assert_stage_versions(folder, Path(__file__).with_name("backtest_outputs.json"))

This summarises each output table of a finished command, and compares the summaries with a JSON
file that is keyed by task kind and holds each kind's version.

To write or update the file, run the test with THAW_RECORD_STAGES=1, and commit the result. That
still refuses a changed output unless the version of its stage, or of one that it reads from, has
changed. If the test's own data, settings or options have changed, delete the file first.

A summary does not depend on row order, partitioning or the CPU:

- Ids, integers, flags and times are hashed exactly.
- Floats are compared by their count, mean and root mean square, within a small tolerance.
- A table that depends on a neural model or on a ranking of near ties is compared only by its
  schema, its row count and its `KEY_COLUMNS`, and by the means of any columns in `tolerances`.
"""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thaw.runtime.workspace import Workspace
from thaw_core.io import tables

RECORD_VARIABLE = "THAW_RECORD_STAGES"
INEXACT_STAGES = {"embed", "audit", "judge", "train", "tune", "represent"}
INEXACT_STAGES |= {"similar", "propose", "agreement", "ranker"}
"""The stages whose results vary with floating-point arithmetic, as does all that reads them."""
KEY_COLUMNS = {"run", "user_id", "timestamp", "targets", "group", "k", "queries", "rank", "method"}
"""The columns that say what a row is about, which no model decides."""
PATH_COLUMNS = {("rejected", "place")}
"""(output, column) pairs that hold a path of the test's machine."""
RELATIVE_TOLERANCE = 1e-5


def assert_stage_versions(folder, file, command="backtest", *, ignore=(), tolerances=None):
    """Compare the outputs of a finished command with the recorded ones.

    Args:
        folder: The command's output folder.
        file: The JSON file. Each call needs a file of its own.
        command: The command whose plan is checked.
        ignore: Outputs to leave out, such as "preferences", or single columns, such as
            "catalog.age". Use it for what depends on today's date.
        tolerances: For float columns that depend on a model, how far their mean may move, by
            column name, such as {"recall": 0.05}.
    """
    __tracebackhide__ = True
    workspace, file, tolerances = Workspace.open(folder), Path(file), tolerances or {}
    steps = workspace.plan(command).steps
    assert set(workspace.states(steps)) == {"done"}, f"The {command} in {folder} is not finished."
    found = _summarise_steps(workspace, steps, set(ignore), tolerances)
    recorded = json.loads(file.read_text()) if file.exists() else {}
    unversioned, outdated = _compare(steps, found, recorded, tolerances)
    assert not unversioned, (
        "A stage's output has changed, and its version has not:\n  "
        + "\n  ".join(unversioned)
        + f"\nIf that is intended, raise `version` in its spec, and rerun with {RECORD_VARIABLE}=1."
        f" If the test's data or settings have changed, delete {file}, and rerun likewise."
    )
    if os.environ.get(RECORD_VARIABLE) == "1":
        file.write_text(json.dumps(found, indent=1, sort_keys=True) + "\n")
        return
    assert not outdated, (
        f"{file} is out of date:\n  "
        + "\n  ".join(outdated)
        + f"\nRerun this test with {RECORD_VARIABLE}=1, and commit the file."
    )


def _summarise_steps(workspace, steps, ignore, tolerances):
    found, inexact_tables = {}, set()
    for step in steps:
        is_exact = (
            step.stage not in INEXACT_STAGES
            and inexact_tables.isdisjoint(step.inputs.values())
            and step.released.keys().isdisjoint({"model", "text_vectors", "curves"})
        )
        if not is_exact:
            inexact_tables.update(step.outputs.values())
        summaries = {}
        for output, name in step.outputs.items():
            if output not in ignore:
                rows = tables.read(tables.latest(workspace.table(name)))
                kept = [
                    column
                    for column in rows.column_names
                    if (output, column) not in PATH_COLUMNS and f"{output}.{column}" not in ignore
                ]
                summaries[output] = summarise(rows.select(kept), is_exact, tolerances)
        kind = found.setdefault(step.kind, {"version": step.version, "steps": {}})
        kind["steps"][step.label] = summaries
    return found


def summarise(rows, is_exact=True, tolerances=()):
    """Return a flat summary of a table. Floats in it are to be compared with a tolerance."""
    summary, hashed = {"rows": len(rows)}, {}
    for name in sorted(rows.column_names):
        values, element_type = _flatten(rows[name])
        summary[f"{name}: type"] = element_type
        if not pa.types.is_floating(values.type):
            if is_exact or name in KEY_COLUMNS:
                hashed[name] = [json.dumps(each, default=str) for each in _plain(rows[name])]
                summary[f"{name}: values"] = _hash(hashed[name])
        elif is_exact or name in tolerances:
            numbers = values.to_numpy().astype(np.float64)
            finite = numbers[np.isfinite(numbers)]
            summary[f"{name}: mean"] = _round(finite.sum() / max(len(finite), 1))
            if is_exact:
                summary[f"{name}: finite values"] = len(finite)
                summary[f"{name}: rms"] = _round(np.sqrt(finite @ finite / max(len(finite), 1)))
    # Columns that each keep their values may still be paired up differently.
    summary["pairing of values"] = _hash(map("\t".join, zip(*hashed.values(), strict=True)))
    return summary


def _flatten(column):
    """Return a column's innermost values, and its type without the names of list fields."""
    depth = 0
    while pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        column, depth = pc.list_flatten(column), depth + 1
    return column, str(column.type) + "[]" * depth


def _plain(column):
    return (column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column).to_pylist()


def _hash(lines):
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()[:12]


def _round(number):
    return float(f"{number:.7g}")


def _compare(steps, found, recorded, tolerances):
    """Return the changes that lack a new version, and those that only need recording.

    A step that reads a changed table is not blamed, since its input is the cause.
    """
    unversioned, outdated, changed_tables = [], [], set()
    for step in steps:
        kind = recorded.get(step.kind, {})
        before = kind.get("steps", {}).get(step.label)
        if before is None:
            outdated.append(f"It lacks the step {step.label} of {step.kind}.")
        elif kind["version"] != step.version:
            outdated.append(f"{step.kind} is at version {step.version}, not {kind['version']}.")
        elif changed_tables.isdisjoint(step.inputs.values()):
            after = found[step.kind]["steps"][step.label]
            if not (changes := list(_differences(before, after, tolerances))):
                continue
            where = f"{step.kind}, version {step.version}, step {step.label}"
            unversioned += [f"{where}: {change}" for change in changes]
        changed_tables.update(step.outputs.values())
    outdated += [
        f"The plan no longer has the step {label} of {name}."
        for name, kind in recorded.items()
        for label in kind["steps"].keys() - found.get(name, {}).get("steps", {}).keys()
    ]
    return unversioned, list(dict.fromkeys(outdated))


def _differences(before, after, tolerances):
    for output in sorted(before.keys() | after.keys()):
        old, new = before.get(output, {}), after.get(output, {})
        for key in sorted(old.keys() | new.keys()):
            was, now, column = old.get(key), new.get(key), key.partition(":")[0]
            if isinstance(was, float) and isinstance(now, float):
                # Relative to the values' size, since their mean may be near zero.
                size = old.get(f"{column}: rms")
                allowed = tolerances[column] if size is None else RELATIVE_TOLERANCE * size
                is_same = abs(now - was) <= allowed
            else:
                is_same = was == now
            if not is_same:
                yield f"table {output}, {key} was {was}, and is now {now}"

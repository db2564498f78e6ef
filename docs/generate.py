"""Write the parts of the docs that come from the source: docs/api.md, and the table of stages.

make docs
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import thaw
from thaw.checkup import Check
from thaw.erasure import Erasure
from thaw.serving.loading import Model, Recommendation
from thaw_core.stages.task import Task

DOCS = Path(__file__).parent
STAGES_START = "<!-- `make docs` writes this table from the stage specs. -->"
STAGES_END = "<!-- End of the generated table. -->"
ENGINES = {"spark": "Spark", "ray": "Ray", "none": "the command"}
LIST_SECTIONS = {"Args": "argument", "Attributes": "attribute", "Raises": "raises"}
"""The docstring sections that hold `name: text` entries, with their table headings."""
API_HEADER = """# The Python API

<!-- `make docs` writes this page from the docstrings. Edit those, not this file. -->

```python
import thaw

results = thaw.backtest(
    "events.csv", "items.csv", "out", settings={"runs": ["popular", "default"], "train.epochs": 10}
)
print(results.metrics.query("k == 50"))  # a pandas DataFrame
lists = results.table("rankings")
thaw.export("out", "rankings", "rankings.parquet")
```

Each [command](commands.md) is a function here. A folder or file is given as a string or a `Path`.
Spark and Ray run in child processes, so your own Spark session, Ray connection and environment are
left alone. thaw's [loggers](commands.md#logging) are silent until you configure logging.
"""


def pages() -> dict[Path, str]:
    """Return what each generated file should hold."""
    commands = DOCS / "commands.md"
    before, _, rest = commands.read_text().partition(STAGES_START)
    after = rest.partition(STAGES_END)[2]
    table = f"{STAGES_START}\n\n{stage_table()}\n\n{STAGES_END}"
    return {DOCS / "api.md": api_page(), commands: before + table + after}


def stage_table() -> str:
    rows = [
        [f"`{spec.stage}`", ENGINES[spec.engine], inspect.getdoc(spec).splitlines()[0]]
        for spec in Task.kinds.values()
    ]
    return markdown_table(["stage", "runs on", "makes"], rows)


def api_page() -> str:
    public = [getattr(thaw, name) for name in thaw.__all__]
    functions = sorted(
        filter(inspect.isfunction, public), key=lambda f: (f.__module__, f.__code__.co_firstlineno)
    )
    errors = [each for each in public if inspect.isclass(each) and issubclass(each, Exception)]
    classes = [each for each in public if inspect.isclass(each) and each not in errors]
    blocks = [API_HEADER.rstrip()]
    for each in [*functions, *classes, Model, Recommendation, Erasure, Check, *errors]:
        prefix = "thaw." if each in public else ""
        (node,) = ast.parse(textwrap.dedent(inspect.getsource(each))).body
        blocks += describe(node, prefix + node.name, "##")
    return "\n\n".join(blocks) + "\n"


def describe(node: ast.FunctionDef | ast.ClassDef, name: str, heading: str) -> Iterator[str]:
    """Yield the Markdown blocks of a function, or of a class and its public methods."""
    yield f"{heading} `{name}`"
    if isinstance(node, ast.FunctionDef) and not is_property(node):
        yield f"`{name}({parameters(node)})`"
    docstring = ast.get_docstring(node) or ""
    yield from render_docstring(docstring)
    if isinstance(node, ast.ClassDef):
        if "Attributes:" not in docstring and (fields := list(fields_of(node))):
            yield markdown_table(["attribute", "type", "meaning"], fields)
        for member in node.body:
            if isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
                yield from describe(member, f"{node.name}.{member.name}", "###")


def is_property(node: ast.FunctionDef) -> bool:
    return any(ast.unparse(each).endswith("property") for each in node.decorator_list)


def parameters(node: ast.FunctionDef) -> str:
    """Format the parameters with their defaults. The docstring says which types they take."""
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(node.args))


def fields_of(node: ast.ClassDef) -> Iterator[list[str]]:
    """Yield each field's name and type, and the docstring that follows it, if any."""
    for field, following in zip(node.body, [*node.body[1:], None], strict=True):
        if isinstance(field, ast.AnnAssign):
            text = following.value.value if isinstance(following, ast.Expr) else ""
            yield [f"`{ast.unparse(field.target)}`", f"`{ast.unparse(field.annotation)}`", text]


def render_docstring(docstring: str) -> Iterator[str]:
    """Yield the Markdown blocks of a Google-style docstring."""
    for block in filter(None, re.split(r"\n\n(?=\S)", docstring)):
        title, _, body = block.partition(":\n")
        body = textwrap.dedent(body)
        if title in LIST_SECTIONS:
            entries = (entry.split(": ", 1) for entry in re.split(r"\n(?=\S)", body))
            rows = [[f"`{name}`", text] for name, text in entries]
            yield markdown_table(
                [LIST_SECTIONS[title], "when" if title == "Raises" else "meaning"], rows
            )
        elif title in ("Returns", "Yields"):
            yield f"**{title}:** {body}"
        elif title in ("Example", "Examples"):
            yield f"```python\n{body}\n```"
        else:
            yield block


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(" ".join(c.split()).replace("|", "\\|") for c in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content)

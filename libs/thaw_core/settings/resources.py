"""Settings for where and how widely work runs."""

import re
from typing import Annotated

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from thaw_core.errors import InputError
from thaw_core.settings.bounds import at_most, given_only
from thaw_core.settings.section import Section

Processes = Annotated[PositiveInt, at_most(10_000)]
Heap = Annotated[
    str,
    Field(pattern=r"^[1-9][0-9]*[mg]$"),
    given_only(  # Spark does not start with less
        lambda size: 512 <= int(size[:-1]) * (1024 if size[-1] == "g" else 1) <= 2**22,
        "it must be between 512m and 4096g",
    ),
]


class Resources(Section):
    """How work is spread. A change here reruns nothing."""

    spark_master: str | None = None
    """A cluster's, as `spark-submit --master` takes it. By default thaw starts Spark here."""
    spark_conf: dict[str, str] = Field({}, exclude=True)
    """More Spark properties. They may hold secrets, so they are never stored."""
    ray_address: str | None = None
    """A cluster's dashboard, which takes jobs; or, on one of its nodes, `auto` or HOST:PORT."""
    cpus: Processes | None = None
    """Cores to use. By default, all that this process may run on."""
    use_gpus: bool = False
    """Whether Ray's stages run on GPUs, where there are any. By default in the `gpu` profile."""
    spark_memory: Heap = "2g"
    partitions: Annotated[PositiveInt, at_most(10**6)] | None = None
    """Spark's shuffle partitions. By default, one for each core, and more for a large input."""
    broadcast_mb: Annotated[int, Field(ge=0, le=1024)] = 256
    """A Spark task holds item vectors up to this size. More are read by blocks."""
    actors: Processes | None = None
    """Copies of the judge and of the text encoder. By default, one for each GPU or four cores."""
    train_workers: Processes | None = None
    """Data-parallel training workers. By default, one for each GPU, or one."""
    judge_gpus: Processes = 1
    """GPUs over which vLLM splits each copy of the judge (tensor parallelism)."""
    server_requests: Annotated[int, Field(ge=1, le=1024)] = 8
    """Requests that may be open at the judge's server at once."""
    server_timeout: Annotated[PositiveFloat, at_most(86_400)] = 120
    """Seconds to wait for one of them."""
    server_retries: Annotated[int, Field(ge=0), at_most(1000)] = 6

    @field_validator("spark_conf", mode="before")
    @classmethod
    def _as_text(cls, conf: object) -> object:
        if not isinstance(conf, dict):
            return conf
        return {name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in conf.items()}

    @field_validator("spark_master")
    @classmethod
    def _is_a_master(cls, master: str | None) -> str | None:
        if master and not re.fullmatch(r"yarn|(spark|k8s)://[^\s@?]+", master):
            raise InputError(
                "resources.spark_master must be spark://HOST:PORT, k8s://URL or yarn, with no "
                "password: leave it empty to have thaw start Spark here."
            )
        return master or None

    @field_validator("ray_address")
    @classmethod
    def _is_an_address(cls, address: str | None) -> str | None:
        if address and not re.fullmatch(r"auto|https?://[^\s@?#]+|[^\s@/]+:\d+", address):
            raise InputError(
                "resources.ray_address must be the dashboard's, such as http://HOST:8265, or on a "
                "node of the cluster `auto` or HOST:PORT: put any token in RAY_AUTH_TOKEN."
            )
        return (address or "").rstrip("/") or None

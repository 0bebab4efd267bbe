"""The types of the keywords. Each is a flag of the same name, and `None` leaves it out."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from numpy.typing import ArrayLike

File: TypeAlias = str | os.PathLike[str]
Arrays: TypeAlias = File | ArrayLike | Mapping[str, ArrayLike]
Json: TypeAlias = File | Mapping[str, Any]
Crossbar: TypeAlias = int | str | Sequence[int]


class Reading(TypedDict, total=False):
    input_shape: Mapping[str, Sequence[int] | str] | None
    input_value: Mapping[str, float] | None
    state: str | Mapping[str, str] | Sequence[str] | None
    last_scores: bool | None
    random_weights: bool | int | None
    numerics: Literal["ideal", "int8"] | None
    calibrate: Arrays | None
    weight_group: int | None


class Loading(Reading, total=False):
    dim: Mapping[str, int] | None
    weight_bits: int | None


class ChipChanges(TypedDict, total=False):
    chip: Json | None
    cores: int | None
    xbar: Crossbar | None
    xbars_per_core: int | None
    local_memory: int | str | None
    set: Mapping[str, Any] | None


class Compilation(TypedDict, total=False):
    objective: Literal["latency", "throughput", "energy"] | None
    replication: Literal["balanced", "width", "none"] | None
    effort: Literal["low", "normal", "high"] | None
    depthwise: Literal["auto", "vector", "crossbar"] | None
    max_layout_loss: float | None
    bits: int | None
    mapping: Json | None
    without: str | Iterable[str] | None


class Samples(TypedDict, total=False):
    input: Arrays | None
    seed: int | None
    min_snr: float | None


class Comparison(Samples, total=False):
    tolerance: float | None


class Scoring(TypedDict, total=False):
    labels: Arrays | None
    metric: Literal["top1", "top5", "snr", "perplexity"] | None
    device: Json | None
    trials: int | None


class Study(Scoring, total=False):
    flags_file: File | None
    jobs: int | None


class Estimate(Loading, ChipChanges, Compilation, total=False):
    chips: int | None
    batch: int | None


class Verified(Estimate, Comparison, total=False):
    verify: bool | None


class Compile(Verified, total=False):
    output: File | None
    emit: str | Iterable[str] | None


class Generate(Estimate, Comparison, total=False):
    text: str | None
    prompt: ArrayLike | None
    prompt_length: int | None
    chat: bool | None
    tokens: int | None
    sequences: int | None
    chunk: int | None
    every_block: bool | None
    output: File | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    ignore_end: bool | None
    device: Json | None
    exact: bool | None
    verify: bool | None


class Verify(Loading, Comparison, total=False):
    pass


class Run(Scoring, total=False):
    output: File | None
    dump_tensor: str | Iterable[str] | None
    exact: bool | None
    tokenizer: File | None
    seed: int | None
    min_snr: float | None
    state: Arrays | None
    save_state: File | bool | None
    generate: int | None
    sliding_window: bool | None
    prompt: ArrayLike | None


class Time(TypedDict, total=False):
    model: Literal["strict", "pimsim-nn"] | None
    all: bool | None
    trace: File | None
    chip: Json | None
    set: Mapping[str, Any] | None


class Sweep(Reading, Compilation, Samples, Study, total=False):
    csv: File | bool | None
    html: File | None
    resume: File | None
    shard: str | tuple[int, int] | None
    merge: Iterable[File | Sequence[Mapping[str, Any]]] | None
    chip: Json | Iterable[Json] | None
    weight_bits: int | Iterable[int] | None
    dim: Mapping[str, int | Iterable[int]] | None
    cores: int | Iterable[int] | None
    xbar: int | str | Iterable[Crossbar] | None
    xbars_per_core: int | Iterable[int] | None
    local_memory: int | str | Iterable[int | str] | None
    chips: int | Iterable[int] | None
    batch: int | Iterable[int] | None
    set: Mapping[str, Any] | None
    together: Iterable[str | Iterable[str]] | None


class Check(Verified, Study, total=False):
    junit: File | None
    baseline: File | None
    max_regression: float | str | None
    max_accuracy_drop: float | str | None
    max_snr_drop: float | None
    fail_on_missing: bool | None
    save_baseline: File | None
    min_accuracy: float | str | None


class Chips(ChipChanges, total=False):
    output: File | None
    peak: bool | None
    bits: int | None
    input_bits: int | None
    drive: float | None
    conductance: float | None

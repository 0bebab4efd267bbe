#!/usr/bin/env python3
"""Generate with language and speech models that Optimum has exported.

`tokens` holds pimc's greedy tokens to ONNX Runtime's, and `costs` gives those of a long prompt for
one sequence and for eight. Other flags go to pimc. Needs numpy, onnxruntime and transformers, and
for a sound scipy.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from measuring import PIMC, run, table

Array = np.ndarray[Any, Any]
# From all the tokens so far to the scores of the next.
Scorer = Callable[[list[int]], Array]

NEW_TOKENS = 24
# For a model without a tokenizer.
PROMPT = [5, 17, 33, 90, 4, 61, 8, 120, 77, 13, 45, 29, 101, 7, 64, 18, 52, 3, 88]


def settings(folder: Path) -> dict[str, Any]:
    files = [folder / "config.json", folder / "generation_config.json"]
    pairs = (json.loads(file.read_text()).items() for file in files if file.exists())
    return {key: value for own in pairs for key, value in own if value is not None}


def run_on(session: onnxruntime.InferenceSession, known: dict[str, Array]) -> list[Array]:
    """A cache that is not `known` is empty, and any other state is zeros."""

    def empty(shape: list[int | str]) -> Array:
        sizes = [own if isinstance(own, int) else int(axis == 0) for axis, own in enumerate(shape)]
        return np.zeros(sizes, "f4")

    ports = session.get_inputs()
    inputs = {own.name: known[own.name] if own.name in known else empty(own.shape) for own in ports}
    results: list[Array] = session.run(None, inputs)
    return results


def whole_sequence(tokens: list[int]) -> dict[str, Array]:
    ids = np.array([tokens])
    positions = np.arange(len(tokens))[None]
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": positions}


def decoder(folder: Path) -> Scorer:
    """The whole text runs again for each token."""
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    first, *others = session.get_inputs()

    def at_once(tokens: list[int]) -> Array:
        return np.array(run_on(session, whole_sequence(tokens))[0][0, -1])

    def step_by_step(tokens: list[int]) -> Array:
        state: dict[str, Array] = {}
        for token in tokens:
            scores, *made = run_on(session, {"input_ids": np.array([[token]]), **state})
            state = {port.name: array for port, array in zip(others, made, strict=True)}
        return np.array(scores[0, -1])

    return step_by_step if first.shape == [1, 1] else at_once


def encoder_decoder(folder: Path, source: Array) -> Scorer:
    encoder = onnxruntime.InferenceSession(folder / "encoder_model.onnx")
    mask = np.ones_like(source)
    hidden = run_on(encoder, {encoder.get_inputs()[0].name: source, "attention_mask": mask})[0]
    known = {"encoder_hidden_states": hidden, "encoder_attention_mask": mask}
    session = onnxruntime.InferenceSession(folder / "decoder_model.onnx")
    return lambda tokens: run_on(session, {"input_ids": np.array([tokens]), **known})[0][0, -1]


def opening(config: dict[str, Any], score: Scorer) -> list[int]:
    """A speech model is told the language that it hears, and its task."""
    tokens = [config["decoder_start_token_id"]]
    if languages := config.get("lang_to_id"):
        tokens.append(max(languages.values(), key=score(tokens).__getitem__))
        tokens += [config["task_to_id"]["transcribe"], config["no_timestamps_token_id"]]
    return tokens


def reference(folder: Path, source: Array) -> list[int]:
    config = settings(folder)
    has_encoder = (folder / "encoder_model.onnx").exists()
    score = encoder_decoder(folder, source) if has_encoder else decoder(folder)
    prompt = opening(config, score) if has_encoder else source[0].tolist()
    new: list[int] = []
    while len(new) < NEW_TOKENS and not np.isin(new[-1:], config.get("eos_token_id", [])).any():
        scores = score(prompt + new)
        scores[config.get("suppress_tokens", [])] = -np.inf
        scores[[] if new else config.get("begin_suppress_tokens", [])] = -np.inf
        new.append(int(scores.argmax()))
    return new


def heard(folder: Path, sound: Path) -> Array:
    from scipy.io import wavfile
    from scipy.signal import resample_poly
    from transformers import AutoFeatureExtractor

    extractor = AutoFeatureExtractor.from_pretrained(folder)
    rate, samples = wavfile.read(sound)
    wave = resample_poly(samples / 2**15, extractor.sampling_rate, rate)
    return np.array(extractor(wave, sampling_rate=extractor.sampling_rate).input_features)


def start(folder: Path, args: argparse.Namespace, scratch: Path) -> tuple[Array, list[str]]:
    """The model's first input, and the flags that give it to pimc."""
    from transformers import AutoTokenizer

    config = settings(folder)
    if (folder / "preprocessor_config.json").exists():
        return heard(folder, args.sound), ["--input", str(args.sound)]
    if "num_mel_bins" in config:
        shape = (1, config["num_mel_bins"], 2 * config["max_source_positions"])
        features = np.random.default_rng(0).normal(size=shape).astype("f4")
        np.save(scratch / "features.npy", features)
        return features, ["--input", str(scratch / "features.npy")]
    if not (folder / "tokenizer.json").exists():
        return np.array([PROMPT]), ["--prompt", ",".join(map(str, PROMPT))]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if not tokenizer.chat_template:
        return np.array([tokenizer.encode(args.text)]), ["--text", args.text]
    turns = [{"role": "user", "content": args.text}]
    ids = tokenizer.apply_chat_template(turns, add_generation_prompt=True)
    return np.array([ids]), ["--text", args.text, "--chat"]


def tokens(args: argparse.Namespace, flags: list[str]) -> None:
    for folder in args.models:
        with tempfile.TemporaryDirectory() as scratch:
            source, given = start(folder, args, Path(scratch))
            length = ["--tokens", str(NEW_TOKENS), "--json"]
            cost = run([PIMC, "generate", folder, *given, *length, *flags])
        found = json.loads(cost.output)
        if found["tokens"] != (wanted := reference(folder, source)):
            sys.exit(f"{folder}: pimc gives {found['tokens']}, and not {wanted}")
        text = found["text"] or ""
        print(f"{folder.name}: the same {len(wanted)} tokens, in {cost.seconds:.1f} s {text!r}")


def cost_rows(models: list[Path], flags: list[str]) -> Iterator[list[object]]:
    for model in models:
        for sequences in (1, 8):
            study = ["--prompt-length", "512", "--tokens", "128", "--sequences", str(sequences)]
            cost = run([PIMC, "generate", model, *study, "--json", *flags])
            found = json.loads(cost.output)
            counts = [model.stem, sequences, found["chips"]]
            rates = [found["first_token_ns"] / 1e6, found["tokens_per_s"]]
            energies = [found["token_pj"] / 1e9, found["power_w"]]
            yield [*counts, *rates, *energies, cost.seconds, cost.megabytes / 1e3]


def costs(args: argparse.Namespace, flags: list[str]) -> None:
    figures = ["First token, ms", "Tokens/s", "mJ a token", "W", "pimc's s", "pimc's GB"]
    rows = cost_rows(args.models, flags)
    table("512 tokens, and then 128", ["Model", "Sequences", "Chips", *figures], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("section", choices=["tokens", "costs"])
    parser.add_argument("models", type=Path, nargs="+", help="what `optimum-cli export onnx` wrote")
    parser.add_argument("--text", default="What is the capital of France?")
    parser.add_argument("--sound", type=Path, help="a 16-bit mono WAV file, for a speech model")
    args, flags = parser.parse_known_args()
    (tokens if args.section == "tokens" else costs)(args, flags)


if __name__ == "__main__":
    main()

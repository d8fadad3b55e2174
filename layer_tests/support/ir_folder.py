"""Which IRs a folder holds, by the names that optimum-intel gives them."""

import json
from dataclasses import dataclass
from pathlib import Path

_ONLY = "openvino_model.xml"
_KINDS = {
    "an encoder-decoder": {name: f"openvino_{name}_model.xml" for name in ("encoder", "decoder")},
    "a vision-language model": {
        "vision_embeddings": "openvino_vision_embeddings_model.xml",
        "text_embeddings": "openvino_text_embeddings_model.xml",
        "language_model": "openvino_language_model.xml",
    },
}
_COMPONENTS = ("text_encoder", "text_encoder_2", "text_encoder_3", "unet", "transformer")


@dataclass(frozen=True)
class Folder:
    path: Path
    models: dict[str, Path]
    """By the names of their parts. The only model of a folder has none."""
    tokenizers: dict[str, Path]

    @classmethod
    def at(cls, path: Path) -> "Folder":
        """A `ValueError` names a part that is missing, or one that cannot be checked."""
        tokenizers: dict[str, Path] = {}
        for place in (path, *sorted(path.glob("tokenizer*/"))):
            suffix = "" if place == path else place.name.removeprefix("tokenizer")
            files = {name + suffix: place / f"openvino_{name}.xml" for name in ("tokenizer", "detokenizer")}
            tokenizers |= {name: file for name, file in files.items() if file.exists()}
        graphs = [each for each in sorted(path.glob("*.xml")) if each not in tokenizers.values()]
        return cls(path, _models(path, [each for each in graphs if not each.name.startswith(".")]), tokenizers)


def _models(folder: Path, graphs: list[Path]) -> dict[str, Path]:
    if (folder / _ONLY).exists():
        return {"": folder / _ONLY}
    if (folder / "model_index.json").exists():
        return _complete(folder, "a diffusers pipeline", _of_pipeline(folder))
    for kind, names in _KINDS.items():
        files = {part: folder / name for part, name in names.items()}
        if "decoder" in files and _has_traces(with_past := folder / "openvino_decoder_with_past_model.xml"):
            files["decoder_with_past"] = with_past
        if any(map(_has_traces, files.values())):
            if unknown := [each.name for each in graphs if each not in files.values() and each.match("openvino_*")]:
                raise ValueError(
                    f"the folder {folder} holds {unknown[0]}, which is no part of {kind} that can be checked. "
                    "Check each of its IRs against its own module."
                )
            return _complete(folder, kind, files)
    if (folder / _ONLY).with_suffix(".bin").exists():
        raise ValueError(f"the folder {folder} holds the weights of a model, and {_ONLY} is missing")
    if len(graphs) != 1:
        listed = [*graphs, *sorted(folder.glob("*/*.xml"))]
        found = ", ".join(each.relative_to(folder).as_posix() for each in listed) or "no .xml file"
        raise ValueError(f"the folder {folder} holds {found}. Name one IR.")
    return {"": graphs[0]}


def _has_traces(graph: Path) -> bool:
    return graph.exists() or graph.with_suffix(".bin").exists()


def _of_pipeline(folder: Path) -> dict[str, Path]:
    try:
        index = json.loads((folder / "model_index.json").read_bytes())
        names = [name for name in _COMPONENTS if all(index.get(name, [None]))]
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{folder / 'model_index.json'} is damaged: {error}") from None
    names += ["vae_decoder", *["vae_encoder"] * (folder / "vae_encoder").exists()]
    return {name: folder / name / _ONLY for name in names}


def _complete(folder: Path, kind: str, files: dict[str, Path]) -> dict[str, Path]:
    if missing := [each.relative_to(folder).as_posix() for each in files.values() if not each.exists()]:
        raise ValueError(f"the folder {folder} holds {kind}, and {missing[0]} is missing")
    return files

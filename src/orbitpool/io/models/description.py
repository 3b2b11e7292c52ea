"""What a model file holds, from its header alone."""

from typing import Any

from orbitpool.io.models.model_file import Header


def describe(header: Header) -> dict[str, Any]:
    """A flat summary of the model that JSON can hold. Entries that don't apply to this kind of model are left out."""
    settings, fitted = header.settings, header.fitted
    named = {
        key: value.get("transforms", {}).get("name") or value.get("module")
        for key, value in settings.items()
        if isinstance(value, dict)
    }
    settings = settings | named
    found = {
        "kind": header.kind,
        "format": header.format,
        **fitted.get("description", {}),
        "transforms": fitted.get("transforms", {}).get("name"),
        "augment": settings.get("augment"),
        "backbone": settings.get("backbone") or ("U-Net" if header.kind.endswith("Segmenter") else "patches"),
        "trunks": [f"{trunk['name']} at {trunk['size']} px" for trunk in fitted.get("trunks", [])] or None,
        "stages": ["+".join(map(str, stage["turns"])) for stage in fitted.get("stages") or ()] or None,
        "updates": fitted.get("updates") or None,
        "codes": [part["codes"] for part in (fitted.get("details") or fitted).get("parts", [])]
        or settings.get("n_codes"),
        "effort": settings.get("effort"),
        "channels": fitted["pixels"]["channels"],
        "bits": fitted["pixels"]["depth"] or None,
        "working_size": fitted.get("framing", {}).get("size"),
        "estimate": fitted.get("estimate"),
    }
    return {key: value for key, value in (found | fitted["provenance"]).items() if value is not None}


def as_rows(description: dict[str, Any]) -> list[tuple[str, str]]:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key} {text(part)}" for key, part in value.items())
        if isinstance(value, list):
            return ", ".join(map(str, value))
        return f"{value:.3f}" if isinstance(value, float) else str(value)

    return [(key.replace("_", " "), text(value)) for key, value in description.items()]

"""Build a timm model, and say exactly what is wrong when that fails."""

from typing import Any

from orbitpool.errors import InputError, first_line

FROM_SCRATCH = "or train from scratch with --backbone compact."


def _check_name(name: str, download: bool) -> None:
    import timm

    # A name with a colon would make timm fetch or read a configuration from wherever it points.
    if ":" in name or not timm.is_model(name):
        raise InputError(f"The backbone must be auto, compact, paper, patches or a timm model's name, not {name!r}.")
    architecture, _, tag = name.partition(".")
    available = timm.list_pretrained(f"{architecture}.*")
    if download and not available:
        raise InputError(f"timm has no pretrained weights for {architecture}. Choose another model, {FROM_SCRATCH}")
    if download and tag and name not in available:
        raise InputError(f"timm has no weights called {name}. For that model it has {', '.join(available[:8])}.")


def _why_no_weights(name: str, error: BaseException) -> str:
    """The hub's client wraps its errors, so the reason may be further down the chain."""
    from huggingface_hub import constants, errors

    causes = [error]
    while (cause := causes[-1].__cause__) is not None:
        causes.append(cause)
    for cause in causes:
        if isinstance(cause, OSError) and cause.errno and (cause.filename or "space" in str(cause)):
            return (
                f"The pretrained weights of {name} can't be kept in {constants.HF_HUB_CACHE} ({cause.strerror}). "
                f"Set HF_HOME to a folder that has room and can be written to, {FROM_SCRATCH}"
            )
        if isinstance(cause, errors.HfHubHTTPError) and getattr(cause.response, "status_code", 0) in (401, 403, 404):
            return f"huggingface.co doesn't give out the weights of {name}. Choose another model, {FROM_SCRATCH}"
    if any(isinstance(cause, OSError) or type(cause).__module__.startswith("http") for cause in causes):
        return (
            f"The pretrained weights of {name} could not be downloaded ({first_line(error)}). "
            f"Check the network, {FROM_SCRATCH}"
        )
    return (
        f"timm can't load {name} ({first_line(error)}). If its file of weights is damaged, delete that "
        f"from {constants.HF_HUB_CACHE}. Otherwise choose another model, {FROM_SCRATCH}"
    )


def create_model(name: str, size: int, channels: int, download: bool) -> tuple[Any, int]:
    """The model, and the nearest input size that it takes."""
    import timm

    _check_name(name, download)
    size = max(size, 32)  # Most models halve the image five times.
    config, options = timm.get_pretrained_cfg(name), dict[str, Any]()
    if config and config.fixed_input_size and name.startswith(("vit_", "deit")) and "patch" in name:
        patch = int(name.split("patch")[1].split("_")[0])
        options["img_size"] = size = max(2, round(size / patch)) * patch
    elif config and config.fixed_input_size:
        size = config.input_size[-1]
    try:
        return timm.create_model(name, pretrained=download, num_classes=0, in_chans=channels, **options), size
    except MemoryError:
        raise
    except Exception as error:  # The hub's client and timm raise many kinds.
        if not download:
            raise
        raise InputError(_why_no_weights(name, error)) from error

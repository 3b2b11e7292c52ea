"""Build a timm model, and say exactly what is wrong when that fails."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from orbitpool.errors import InputError, first_line
from orbitpool.runtime.progress import Cancelled, progress

FROM_SCRATCH = "or train from scratch with --backbone compact."
DINOV2, CONVNEXT, RESNET = "vit_small_patch14_dinov2.lvd142m", "convnext_pico.d1_in1k", "resnet18.a1_in1k"
# The commits on huggingface.co that the default weights come from, so that a later upload can't change a result.
REVISIONS = {
    DINOV2: "4610ca143709d58a633b6397a74412c2c3842454",
    CONVNEXT: "0d879cb0cfd9b851a13f007d3ed170dd049f1476",
    RESNET: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}


def is_timm_name(name: str) -> bool:
    import timm

    # A name with a colon would make timm fetch or read a configuration from wherever it points.
    return ":" not in name and timm.is_model(name)


def _check_name(name: str, download: bool) -> None:
    import timm

    if not is_timm_name(name):
        raise InputError(f"{name!r} is not a timm model's name.")
    architecture, _, tag = name.partition(".")
    available = timm.list_pretrained(f"{architecture}.*")
    if download and not available:
        raise InputError(f"timm has no pretrained weights for {architecture}. Choose another model, {FROM_SCRATCH}")
    if download and tag and name not in available:
        raise InputError(f"timm has no weights called {name}. For that model it has {', '.join(available[:8])}.")


def _why_no_weights(name: str, error: BaseException) -> str:
    """The message for a failed download. The hub's client wraps its errors, so the whole chain is searched."""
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


@contextmanager
def _quiet_download(name: str) -> Iterator[None]:
    """Report the download through our progress callback, in place of the bar that the hub's client would print."""
    from huggingface_hub import constants, utils

    switchable = constants.HF_HUB_DISABLE_PROGRESS_BARS is None and not utils.are_progress_bars_disabled()
    if switchable:
        utils.disable_progress_bars()
    try:
        with progress(f"Fetching {name}", 1):
            yield
    finally:
        if switchable:
            utils.enable_progress_bars()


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
    if name in REVISIONS:
        options["pretrained_cfg_overlay"] = {"hf_hub_id": f"timm/{name}@{REVISIONS[name]}"}
    try:
        with _quiet_download(name) if download else nullcontext():
            return timm.create_model(name, pretrained=download, num_classes=0, in_chans=channels, **options), size
    except (MemoryError, Cancelled):
        raise
    except Exception as error:  # The hub's client and timm raise many kinds.
        if not download:
            raise
        raise InputError(_why_no_weights(name, error)) from error

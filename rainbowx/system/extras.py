"""The optional dependencies, by the extra that installs them."""

from importlib.util import find_spec

from rainbowx.errors import InputError

MODULES = {
    "plot": ("matplotlib",),
    "video": ("av", "PIL", "pygame"),
    "tensorboard": ("tensorboardX", "PIL"),
    "wandb": ("wandb", "PIL"),
    "onnx": ("onnx", "onnxscript"),
    "cluster": ("distributed",),
}


def require_extra(extra: str, purpose: str) -> None:
    """Raise an InputError that starts with `purpose` if `extra` is missing. It imports nothing."""
    for module in MODULES[extra]:
        spec = find_spec(module)
        # A plain folder of that name, such as the one that W&B logs to, has no origin.
        if spec is None or spec.origin is None:
            raise InputError(
                f"{purpose} needs {module}, which is not installed. In your clone of rainbowx, "
                f'run: pip install ".[{extra}]"'
            )

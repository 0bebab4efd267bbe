"""Compile ONNX and PyTorch models into programs for crossbar processing-in-memory chips.

    bundle = pimc.compile(model, chip="reram-edge", cores=16, calibrate=samples)
    bundle.verify()
    bundle.run(images)
    rows = pimc.sweep(model, chip="reram-edge", cores=[4, 8], set={"adc_resolution": [4, 6]})

Every flag of the command line is a keyword of the same name, and arrays and dicts stand where
files do. docs/python.md is the manual.
"""

_HOMES = {
    "_bundle": ["Bundle", "diff", "load"],
    "_commands": ["check", "chips", "compile", "estimate", "fill", "generate", "ops", "sweep"],
    "_errors": [
        "CheckFailed",
        "DoesNotFit",
        "Error",
        "InternalError",
        "InvalidInput",
        "Notice",
        "Unsupported",
        "UsageError",
        "WrongType",
    ],
    "_loaded": ["Model"],
    "_results": ["Outputs", "Result", "Sweep", "Table"],
}
__all__ = sorted(["policy", *(name for names in _HOMES.values() for name in names)])


# Importing on first use lets the `pimc` command and its workers start in a few milliseconds.
def __getattr__(name: str) -> object:
    from importlib import import_module

    if name == "policy":
        return import_module("pimc.policy")
    for module, names in {**_HOMES, "_native": ["__version__"]}.items():
        if name in names:
            globals()[name] = getattr(import_module(f"pimc.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'pimc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

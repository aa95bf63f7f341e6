"""The choices of `autotune` in the layout that vLLM and Hugging Face's kernels read."""

import json
import re
from pathlib import Path
from typing import Any

from kernel_tuner_ext.caches import read_document
from kernel_tuner_ext.caches.document import is_cache
from kernel_tuner_ext.core.rows import AUTOTUNE_CHOICES_KEY, AUTOTUNE_KEY
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.outputs import write_outputs


def export_configs(source: PathLike, folder: PathLike, batch_key: str = "M") -> list[Path]:
    """Write `N=…,K=…,device_name=….json` for each shape and GPU model, with a configuration for each batch size.

    Args:
        source: One kernel's folder of stored choices, or one cache in it.
        folder: Where to write.
        batch_key: The argument of the decorator's `key` that is the batch size. The others make the shape.

    Example:
        >>> export_configs(kernel.cache_file.parent, "configs", batch_key="M")  # doctest: +SKIP
    """
    paths = sorted(filter(is_cache, Path(source).rglob("*.json"))) if Path(source).is_dir() else [Path(source)]
    choices = [(path, *found) for path in paths if (found := _choice(path))]
    if not choices:
        raise InputError(f"{source} has no choice of autotune. Give the folder of the kernel's `cache_file`.")
    if len(kernels := {json.dumps(kernel) for _, kernel, *_ in choices}) > 1:
        raise InputError(f"{source} has {len(kernels)} kernels, or versions of one. Give the folder of one.")
    has_dtypes = len({key.get("dtypes") for _, _, key, *_ in choices}) > 1
    files: dict[Path, dict[int, Any]] = {}
    for path, _, key, device, config in choices:
        if type(batch := key.get(batch_key)) is not int:
            names = ", ".join(name for name, value in key.items() if type(value) is int) or "none"
            raise InputError(f"{path}: the key has no whole number {batch_key!r}. For --batch-key it has: {names}.")
        words = {name: value for name, value in key.items() if name not in (batch_key, "dtypes")}
        words |= {"device_name": device} | (
            {"dtype": "_".join(dict.fromkeys(key["dtypes"].split()))} if has_dtypes else {}
        )
        name = re.sub(r"[^\w=,.+()-]", "_", ",".join(f"{name}={value}" for name, value in words.items()))
        if batch in (batches := files.setdefault(Path(folder, f"{name}.json"), {})):
            raise InputError(f"{path} is a second choice for {batch_key}={batch} in {name}. Give a narrower folder.")
        batches[batch] = config
    write_outputs({path: json.dumps(dict(sorted(x.items())), indent=4) + "\n" for path, x in files.items()}, "configs")
    return list(files)


def _choice(path: Path) -> tuple[Any, dict[str, Any], str, dict[str, Any]] | None:
    """The kernel, the key, the GPU and the latest search's choice, if the cache has one."""
    document = read_document(path)
    header, key, chosen = document.header, document.header.get(AUTOTUNE_KEY), document.header.get(AUTOTUNE_CHOICES_KEY)
    if not (isinstance(key, dict) and isinstance(chosen, dict) and chosen):
        return None
    if (row := document.rows.get(str(list(chosen.values())[-1]))) is None:
        raise InputError(f"{path} has lost the chosen row. Run the kernel again, which tunes that key anew.")
    config = {name: row.get(name) for name in header["tune_params_keys"] if name != "variant"}
    config = {name: value for name, value in config.items() if value is not None and (name, value) != ("num_ctas", 1)}
    kernel = header.get("kernel_name"), header.get("fingerprint", {}).get("source")
    return kernel, key, str(header.get("device_name")), config

"""Find how large a GPU engine's weights are, and fetch them before it starts."""

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from swarm.engines.cache import Progress
from swarm.engines.command import inherited
from swarm.engines.logs import LogStyle
from swarm.engines.needs import HubRequest
from swarm.engines.specs import GpuEngine
from swarm.errors import SwarmError
from swarm.formats.hub import is_model_id
from swarm.process import supervised, waiting_times
from swarm.text import one_line

# An engine loads the first of these that a model has.
_WEIGHT_PATTERNS = ("consolidated*.safetensors", "*.safetensors", "*.bin")
_SMALL_SUFFIXES = (".json", ".py", ".jinja", ".model", ".txt", ".tiktoken")
_REQUEST_SECONDS = 10
_LISTING_SECONDS = 25
_DOWNLOAD = "import json, sys, huggingface_hub; huggingface_hub.snapshot_download(**json.loads(sys.argv[1]))"


class MissingModelError(SwarmError):
    """The engine is sure not to get its weights."""


@dataclass(frozen=True)
class ModelFiles:
    """A model's weights, as far as they can be seen without fetching them."""

    size: int | None = None
    doubt: str = ""
    """Why the size is not known."""
    cache: Path | None = None
    """Where a download goes. None if there is to be none."""
    missing: Mapping[str, int] = field(default_factory=dict)
    """The files to fetch, with their sizes. Small ones count as 0."""


def find_model_files(spec: GpuEngine, request: HubRequest | None) -> ModelFiles:
    path = Path(spec.model)
    if path.exists():
        return _in_folder(path) if path.is_dir() else ModelFiles(path.stat().st_size)
    if path.is_absolute() or spec.model.startswith("."):
        raise MissingModelError(f"There is no model at {spec.model}.")
    if request is None or not is_model_id(spec.model):
        return ModelFiles(doubt="the engine finds them by itself")
    from huggingface_hub import constants, try_to_load_from_cache
    from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

    cache = _hub_cache(spec, request)
    offline = inherited(spec.environment).get("HF_HUB_OFFLINE", "").upper() in constants.ENV_VARS_TRUE_VALUES
    try:
        if not offline:
            return _on_hub(spec, request, cache)
        is_certain, reason = True, "HF_HUB_OFFLINE is set"
    except (RepositoryNotFoundError, RevisionNotFoundError):
        is_certain, reason = True, "Hugging Face has no such model or revision, or wants an HF_TOKEN with access to it"
    except Exception as error:  # which ones depends on the library's version and on its HTTP client
        is_certain, reason = False, f"Hugging Face did not list them ({one_line(str(error))[:200] or 'timed out'})"
    config = try_to_load_from_cache(spec.model, "config.json", cache, request.revision)
    if isinstance(config, str) and (cached := _in_folder(Path(config).parent)).size:
        return cached
    if is_certain:
        raise MissingModelError(f"{spec.model} is not in {cache}, and {reason}.")
    return ModelFiles(doubt=reason, cache=cache)


def fetch_model_files(spec: GpuEngine, request: HubRequest, files: ModelFiles, progress: Progress) -> None:
    """Fill the cache from which the engine reads. It is a process of its own, so that Ctrl-C ends it at once."""
    assert files.cache
    cache, total, started = files.cache, sum(files.missing.values()), time.monotonic()
    progress(f"Fetching {total / 1e9:.1f} GB of {spec.model} into {cache}.")
    wanted = {"repo_id": spec.model, "revision": request.revision, "allow_patterns": list(files.missing)}
    words = [sys.executable, "-P", "-c", _DOWNLOAD, json.dumps(wanted | {"cache_dir": str(cache)})]
    folder = cache / f"models--{spec.model.replace('/', '--')}"
    before = _bytes_in(folder)
    with tempfile.NamedTemporaryFile(prefix="swarm-download-") as output:
        log = Path(output.name)
        with supervised(words, inherited(spec.environment, {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}), log) as child:
            for seconds in waiting_times(child):
                done = max(_bytes_in(folder) - before, 0) / 1e9
                progress(f"  {seconds:.0f} s: {done:.1f} of {total / 1e9:.1f} GB, {1000 * done / seconds:.0f} MB/s")
        if child.returncode:
            cause = LogStyle().cause_of_exit(log)
            raise SwarmError(f"Could not fetch {spec.model}: {cause}\nThe same command keeps the finished files.")
    progress(f"Fetched {spec.model} in {time.monotonic() - started:.0f} s.")


def _weights_among(names: Iterable[str]) -> list[str]:
    top = [name for name in names if "/" not in name]
    return next(filter(None, ([name for name in top if fnmatch(name, each)] for each in _WEIGHT_PATTERNS)), [])


def _in_folder(folder: Path) -> ModelFiles:
    names = _weights_among(path.name for path in folder.iterdir() if path.is_file())
    if not names:
        return ModelFiles(doubt=f"{folder} holds no .safetensors or .bin file")
    return ModelFiles(sum((folder / name).stat().st_size for name in names))


def _hub_cache(spec: GpuEngine, request: HubRequest) -> Path:
    from huggingface_hub import constants

    variables = inherited(spec.environment)
    home = spec.environment.get("HF_HOME")
    chosen = request.cache or variables.get("HF_HUB_CACHE") or (home and Path(home, "hub")) or constants.HF_HUB_CACHE
    return Path(chosen).expanduser().absolute()


def _on_hub(spec: GpuEngine, request: HubRequest, cache: Path) -> ModelFiles:
    from huggingface_hub import HfApi, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    endpoint = inherited(spec.environment).get("HF_ENDPOINT")
    model = HfApi(endpoint).model_info(spec.model, revision=request.revision, timeout=_REQUEST_SECONDS)
    names = [file.rfilename for file in model.siblings or ()]
    if not (weights := _weights_among(names)):
        return ModelFiles(doubt="Hugging Face lists no .safetensors or .bin file", cache=cache)

    def size_of(name: str) -> int:
        # A listing is public even where the files are gated, and a mirror's may lack the sizes.
        url = hf_hub_url(spec.model, name, revision=request.revision, endpoint=endpoint)
        if (size := get_hf_file_metadata(url, timeout=_REQUEST_SECONDS).size) is None:
            raise ValueError(f"{name} has no size")
        return size

    with ThreadPoolExecutor(8) as pool:
        sizes = dict(zip(weights, pool.map(size_of, weights, timeout=_LISTING_SECONDS), strict=True))
    wanted = {name: 0 for name in names if "/" not in name and name.endswith(_SMALL_SUFFIXES)} | sizes
    missing = {
        name: size
        for name, size in wanted.items()
        if not isinstance(try_to_load_from_cache(spec.model, name, cache, model.sha), str)
    }
    return ModelFiles(sum(sizes.values()), cache=cache, missing=missing)


def _bytes_in(folder: Path) -> int:
    """Blocks in use, since a file under way may already have its full length."""
    total = 0
    for path in folder.glob("blobs/*"):
        with contextlib.suppress(OSError):
            total += path.stat().st_blocks * 512
    return total

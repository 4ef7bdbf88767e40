"""Where a model's kernels come from: the built-ins, a Hub organisation or a lock file."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from onnx import defs

from hfkernels._api.arguments import as_mapping
from hfkernels._api.kernel import Kernel, operator_of
from hfkernels._api.loading import get_builtin_kernel, get_kernel, get_locked_kernel
from hfkernels._api.operators import Operator
from hfkernels._api.tuning import tuning_file
from hfkernels._artifact import builtin_ids
from hfkernels._errors import InputError, KernelNotFoundError
from hfkernels._hub.names import DEFAULT_OWNER
from hfkernels.onnx._caches import AttentionKernel
from hfkernels.onnx._kernels import OpKernel


@dataclass(frozen=True, slots=True)
class Options:
    """The keyword arguments of `prepare`."""

    organization: str | None = None
    lockfile: str | os.PathLike[str] | None = None
    version: int = 1
    fill_with_builtins: bool = False
    kernels: Mapping[str, Kernel] | None = None
    tunables: Mapping[str, Any] | None = None
    cached_shapes: int = 16
    trust_remote_code: bool = False
    token: str | bool | None = None
    endpoint: str | None = None
    cache_dir: str | os.PathLike[str] | None = None
    local_files_only: bool = False


def parse_options(given: Mapping[str, Any], also: Iterable[str] = ()) -> Options:
    """`also` names the options that the caller has taken out, so that an error can list them."""
    known = [*also, *(field.name for field in fields(Options))]
    for name in given.keys() - known:
        raise InputError(f"there is no option {name!r} (the options are: {', '.join(known)})")
    options = Options(**given)
    if type(options.cached_shapes) is not int or options.cached_shapes < 1:
        raise InputError(f"cached_shapes must be a positive integer, not {options.cached_shapes!r}")
    if "version" in given and (options.organization is None or options.lockfile is not None):
        raise InputError("version= names a branch of an organization's repos: pass it with organization= and no lock")
    if "fill_with_builtins" in given and options.organization is None and options.lockfile is None:
        raise InputError(
            "fill_with_builtins= fills what an organization lacks: pass it with organization= or lockfile="
        )
    for op_id, kernel in as_mapping(options.kernels, "kernels").items():
        if not isinstance(op_id, str) or "." not in op_id or not isinstance(kernel, Kernel):
            raise InputError(f"kernels= maps op ids such as 'ai.onnx.Add' to Kernels, not {op_id!r} to {kernel!r}")
    return options


class KernelSource:
    """Loads each op's kernel at most once."""

    def __init__(self, options: Options, device: object, fetched: Mapping[str, Kernel | str] | None = None) -> None:
        self.device = device
        #: What the Hub has answered for each op: its kernel, or why there is none. An op in here is not asked again.
        self.fetched = dict(fetched or {})
        self.supplied = as_mapping(options.kernels, "kernels")
        self._options = options
        self._tunables = as_mapping(options.tunables, "tunables")
        self._operators: dict[tuple[str, bool], Operator | str] = {}
        self._found: dict[tuple[Operator, int], OpKernel] = {}
        #: The overrides that no kernel found so far declares.
        self.unused_tunables = set(self._tunables)
        #: The ops that were looked for.
        self.asked: set[str] = set()

    def find(self, op_id: str, schema: defs.OpSchema | None, *, is_own: bool = False) -> OpKernel | str:
        """The op's kernel for a node of this schema, or why there is none.

        For the runtime's own work, such as folding what no feed reaches, no organisation is asked.
        """
        self.asked.add(op_id)
        from_hub = not is_own and (self._options.organization is not None or self._options.lockfile is not None)
        if (op_id, from_hub) not in self._operators:
            try:
                self._operators[op_id, from_hub] = self._tuned(self._load(op_id, from_hub))
            except KernelNotFoundError as error:
                self._operators[op_id, from_hub] = str(error)
        if isinstance(operator := self._operators[op_id, from_hub], str):
            return operator
        if schema and operator.contract.manifest.conformance == "internal-lowering":
            return "its kernel does not implement the ONNX op"
        key = operator, schema.since_version if schema else 0
        if key not in self._found:
            reads_caches = op_id == "ai.onnx.Attention" and self.is_builtin(op_id)
            self._found[key] = (AttentionKernel if reads_caches else OpKernel)(op_id, operator, schema)
        return self._found[key]

    def is_builtin(self, op_id: str) -> bool:
        """Whether the kernel that was found for the model's nodes of this op is our own."""
        return op_id not in self.supplied and not isinstance(self.fetched.get(op_id), Kernel)

    def find_fused(self, op_id: str, schema: defs.OpSchema | None, parts: Iterable[str]) -> OpKernel | str:
        """The kernel for a group of these ops. A built-in that only fills a gap displaces none of the Hub's."""
        found = self.find(op_id, schema)
        if op_id not in self.supplied and isinstance(lack := self.fetched.get(op_id), str):
            return lack if any(isinstance(self.fetched.get(part), Kernel) for part in parts) else found
        return found

    def _load(self, op_id: str, from_hub: bool) -> Operator:
        if op_id in self.supplied:
            return operator_of(self.supplied[op_id]).on_device(self.device)
        if from_hub:
            if op_id not in self.fetched:
                try:
                    self.fetched[op_id] = self._from_hub(op_id)
                except KernelNotFoundError as error:
                    self.fetched[op_id] = str(error)
            if not isinstance(kernel := self.fetched[op_id], str):
                return operator_of(kernel).on_device(self.device)
            if not self._options.fill_with_builtins or op_id not in builtin_ids():
                raise KernelNotFoundError(kernel)
        if op_id not in builtin_ids():
            raise KernelNotFoundError("there is no built-in kernel for it")
        # Models on the default adapter share their kernels, and with them the calls that are already planned.
        # A tuning file may change between two models, so tuned kernels are not shared.
        is_shared = self.device is None and not tuning_file()
        return operator_of(_shared_builtin(op_id) if is_shared else get_builtin_kernel(op_id, device=self.device))

    def _from_hub(self, op_id: str) -> Kernel:
        options = self._options
        repo_id = f"{options.organization or DEFAULT_OWNER}/{op_id}"
        hub: dict[str, Any] = {
            name: getattr(options, name) for name in ("token", "endpoint", "cache_dir", "local_files_only")
        }
        if options.lockfile is not None:
            return get_locked_kernel(repo_id, lockfile=options.lockfile, device=self.device, **hub)
        trusted = options.trust_remote_code
        return get_kernel(repo_id, version=options.version, trust_remote_code=trusted, device=self.device, **hub)

    def _tuned(self, operator: Operator) -> Operator:
        manifest = operator.contract.manifest
        declared = set(manifest.tunables).union(*(variant.tunables for variant in manifest.variants))
        self.unused_tunables -= declared
        return operator.bind({name: value for name, value in self._tunables.items() if name in declared})


_shared_builtin = cache(get_builtin_kernel)

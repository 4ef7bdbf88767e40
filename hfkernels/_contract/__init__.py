"""A kernel's contract: its manifest, sidecar and templates, parsed and checked."""

from hfkernels._contract.contract import Contract, load_contract
from hfkernels._contract.manifest import Arg, Attribute, Manifest, Port, Variant
from hfkernels._contract.sidecar import Sidecar

__all__ = ["Arg", "Attribute", "Contract", "Manifest", "Port", "Sidecar", "Variant", "load_contract"]

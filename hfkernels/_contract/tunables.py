"""Which tunables a kernel reads."""

from contextlib import suppress

import msgspec

from hfkernels._artifact.places import texts_in
from hfkernels._contract.contract import Contract
from hfkernels._dialect import DialectError, Read, compile_expression, compile_template, reads_in


def tunables_read(contract: Contract) -> set[str] | None:
    """None if that cannot be told: the kernel computes a tunable's name, or a template does not compile."""
    reads: list[Read] = []
    for _, text in texts_in((), msgspec.to_builtins([contract.manifest, contract.sidecar])):
        # Not every text is an expression.
        with suppress(DialectError):
            reads += reads_in(text) if "tunables" in text and compile_expression(text) else []
    try:
        for name, source in contract.templates.items():
            reads += reads_in(source, is_template=True) if "tunables" in compile_template(source, name).names else []
    except DialectError:
        return None
    members = {read.member for read in reads if read.owner == "tunables"}
    return None if None in members else {name for name in members if name}

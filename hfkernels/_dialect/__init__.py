"""The Jinja dialect of manifests and shader templates, with the semantics of npm's `@huggingface/jinja` 0.5.10.

Comments here call that package, which renders kernels in browsers, "the JS engine". Sources come from the internet, so
evaluation can reach no Python attribute, and is limited in time and size.
"""

from hfkernels._dialect.compiled import (
    Expression,
    Template,
    TracedText,
    compile_expression,
    compile_template,
    trace_template,
)
from hfkernels._dialect.errors import (
    DialectError,
    DialectLimitError,
    TemplateRaised,
    UnboundNameError,
    UnknownNameError,
)
from hfkernels._dialect.functions import builtin_functions
from hfkernels._dialect.limits import budget
from hfkernels._dialect.reading import Read, reads_in
from hfkernels._dialect.symbols import Symbol, lifted
from hfkernels._dialect.values import UNDEFINED, NameSet, is_truthy

__all__ = [
    "UNDEFINED",
    "DialectError",
    "DialectLimitError",
    "Expression",
    "NameSet",
    "Read",
    "Symbol",
    "Template",
    "TemplateRaised",
    "TracedText",
    "UnboundNameError",
    "UnknownNameError",
    "budget",
    "builtin_functions",
    "compile_expression",
    "compile_template",
    "is_truthy",
    "lifted",
    "reads_in",
    "trace_template",
]

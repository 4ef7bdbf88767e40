"""A contract as `repr`, `help` and `inspect.signature` show it."""

from inspect import Parameter, Signature
from keyword import iskeyword

from hfkernels._contract import Contract


def signature_of(contract: Contract) -> str:
    """Such as `Name(data: T, indices: int32, axis=0) -> output: T`."""
    manifest = contract.manifest
    parameters = [f"{name}: {port.dtype}" + "?" * port.optional for name, port in manifest.inputs.items()]
    parameters += [f"{name}: {arg.kind}" + "?" * (not arg.required) for name, arg in manifest.args.items()]
    parameters += [
        f"{name}=..." if attribute.default is None else f"{name}={attribute.default!r}"
        for name, attribute in manifest.attributes.items()
    ]
    results = [f"{name}: {port.dtype or 'float32'}" + "?" * port.optional for name, port in manifest.outputs.items()]
    return f"{contract.op_id}({', '.join(parameters)}) -> {', '.join(results)}"


def python_signature(contract: Contract) -> Signature:
    """The inputs by position or name, then args and attributes by name. `**others` has the names that Python bars."""
    manifest, required = contract.manifest, Parameter.empty
    defaults = {name: None if port.optional else required for name, port in manifest.inputs.items()}
    for name, arg in manifest.args.items():
        defaults.setdefault(name, required if arg.required else None)
    for name, attribute in manifest.attributes.items():
        rule = manifest.attribute_constraints.get(name)
        defaults.setdefault(
            name, required if rule and rule.required and attribute.default is None else attribute.default
        )
    parameters, barred = [], {name for name in defaults if not name.isidentifier() or iskeyword(name)}
    for at, (name, default) in enumerate(defaults.items()):
        if name in manifest.inputs:
            shown = f"input{at}" if name in barred else name
            parameters.append(Parameter(shown, Parameter.POSITIONAL_OR_KEYWORD, default=default))
        elif name not in barred:
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default))
    if barred:
        parameters.append(Parameter("others", Parameter.VAR_KEYWORD))
    # A required input may follow an optional one, which Python's own functions do not allow.
    return Signature(parameters, __validate_parameters__=False)


def dtypes_of(contract: Contract) -> list[str]:
    return [f"{variable}: {', '.join(dtypes)}" for variable, dtypes in contract.manifest.type_constraints.items()]


def help_text(contract: Contract) -> str:
    manifest = contract.manifest
    sections = {
        "Inputs": [f"{name}  {each.description}" for name, each in (manifest.inputs | manifest.args).items()],
        "Outputs": [f"{name}  {each.description}" for name, each in manifest.outputs.items()],
        "Attributes": [f"{name}  {each.description}" for name, each in manifest.attributes.items()],
        "Dtypes": dtypes_of(contract),
        "Tunables": [f"{name}={each.default!r}  {each.description}" for name, each in manifest.tunables.items()],
    }
    blocks = [signature_of(contract), manifest.description]
    blocks += ["\n    ".join([f"{title}:", *map(str.rstrip, lines)]) for title, lines in sections.items() if lines]
    return "\n\n".join(filter(None, blocks))

"""Arguments and options that several commands share."""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from hfkernels._authoring.locating import HubAccess, Located, locate
from hfkernels._cli.output import progress_bar
from hfkernels._contract.tunables import tunables_read
from hfkernels._errors import InputError, did_you_mean

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

PATH = click.Path(path_type=Path, readable=False)


def together(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda inner, each: each(inner), reversed(decorators), command)


def pairs(flag: str, name: str, help: str, *, remember: bool = False) -> Decorator:
    """A repeatable `NAME=VALUE`, whose value is JSON or else a string. `remember` also keeps them in the context."""

    def parse(context: click.Context, parameter: click.Parameter, entries: Sequence[str]) -> dict[str, Any]:
        values = {}
        for entry in entries:
            key, equals, text = entry.partition("=")
            if not (key and equals):
                raise click.BadParameter(f"expected NAME=VALUE, not {entry!r}")
            try:
                values[key] = json.loads(text)
            except ValueError:
                values[key] = text
        if remember:
            context.meta[flag] = values
        return values

    return click.option(flag, name, multiple=True, metavar="NAME=VALUE", callback=parse, help=help)


def suffix(*allowed: str) -> Callable[[click.Context, click.Parameter, Path | None], Path | None]:
    """Checks an output file's suffix up front, so that no work is wasted on a name that cannot be saved."""

    def check(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
        if path is not None and path.suffix.lower() not in allowed:
            raise click.BadParameter(f"the name must end in {' or '.join(allowed)}")
        return path

    return check


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
device = click.option("--device", metavar="NAME", help="Part of an adapter's name, 'gpu' or 'software'.")
tunables = pairs("--tunable", "tunables", "Override a tunable.", remember=True)
_CASE_OPTIONS = together(
    click.option("-k", "--case", "patterns", multiple=True, metavar="PATTERN", help="Only these cases or presets."),
    click.option("--variant", "variants", multiple=True, metavar="ID", help="Only these variants."),
    click.option("--chosen", is_flag=True, help="Only the variant that a plain call would run."),
    tunables,
)
_HUB_OPTIONS = {
    "trust_remote_code": click.option("--trust-remote-code", is_flag=True, help="Allow an owner who is not trusted."),
    "token": click.option("--token", metavar="TOKEN", help="A Hub token, in place of HF_TOKEN or the saved one."),
    "endpoint": click.option("--endpoint", metavar="URL", help="Another Hub."),
    "cache_dir": click.option("--cache-dir", metavar="DIR", help="In place of the Hub client's cache."),
}


def cases(command: Command) -> Command:
    """Adds the options that select what to run, as one argument `cases`: keywords for `run_tests` or `run_bench`."""

    @functools.wraps(command)
    def with_cases(patterns: Sequence[str], variants: tuple[str, ...], chosen: bool, **values: Any) -> None:
        from hfkernels._authoring.cases.reach import Choice

        keywords = {"patterns": patterns, "choice": Choice(variants, chosen), "tunables": values.pop("tunables")}
        command(cases=keywords, **values)

    return _CASE_OPTIONS(with_cases)


def hub(*, without: Sequence[str] = ()) -> Decorator:
    """Gives the command its Hub options as one argument, `access`."""
    names = [name for name in _HUB_OPTIONS if name not in without]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_access(**values: Any) -> None:
            command(access=HubAccess(**{name: values.pop(name) for name in names}), **values)

        return together(*(_HUB_OPTIONS[name] for name in names))(with_access)

    return decorate


def find(kernel: str, access: HubAccess, *, with_cases: bool = True) -> Located:
    """Every command finds its kernel here, so this is where a `--tunable` that it does not read is refused."""
    with progress_bar(f"loading {kernel}"):
        located = locate(kernel, access, with_cases=with_cases)
    given = click.get_current_context().meta.get("--tunable")
    if given and (read := tunables_read(located.contract)) is not None:
        for name in given:
            if name not in read:
                raise InputError(
                    f"nothing in {located.contract.op_id} reads the tunable {name!r}"
                    f" (it reads: {', '.join(sorted(read)) or 'none'}).{did_you_mean(name, read)}"
                )
    return located


def find_to_read(kernel: str, access: HubAccess, *, with_cases: bool = True) -> Located:
    """`find` for commands that evaluate none of a repo's code. They need no --trust-remote-code, and record none."""
    return find(kernel, replace(access, trust_remote_code=True), with_cases=with_cases)

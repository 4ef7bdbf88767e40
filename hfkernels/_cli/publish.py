"""`hfkernels build`, `publish` and `diff`."""

from pathlib import Path

import click

from hfkernels._authoring.locating import HubAccess, Located
from hfkernels._cli import options
from hfkernels._cli.output import counted, progress_bar, say, say_as, say_json
from hfkernels._errors import UntrustedKernelError

_HEADLINES = {
    "uploaded": "Published {0.repo_id} to {0.branch}.",
    "no_changes": "{0.repo_id} is unchanged on {0.branch}, so no commit was made.",
    "pull_request_created": "Opened a pull request for {0.branch} of {0.repo_id}: {0.pr_url}",
    "dry_run": "Dry run: this would go to {0.branch} of {0.repo_id}.",
}


@click.command()
@click.argument("kernel")
@click.option("-o", "--out", type=options.PATH, help="The repo root to write.  [default: dist/<op id>]")
@click.option("--repo-id", metavar="OWNER/NAME", help="The repo that the card's examples load.")
@click.option("--force", is_flag=True, help="Also replace files that no build wrote, or that were edited since.")
@options.as_json
@options.hub()
def build(kernel: str, out: Path | None, repo_id: str | None, force: bool, as_json: bool, access: HubAccess) -> None:
    """Write the Hub layout, with digests and a card."""
    from hfkernels._authoring.releasing.building import build_located

    located = options.find(kernel, access)
    with progress_bar("building"):
        root, files = build_located(located, out, repo_id, force)
    metadata = files.metadata
    if as_json:
        say_json({"op_id": metadata.name, "version": metadata.version, "root": root, "digests": metadata.digest.files})
    else:
        say(f"Built {metadata.name}, version {metadata.version}, in {root}")


@click.command()
@click.argument("kernel")
@click.option("--repo-id", required=True, metavar="OWNER/NAME", help="NAME must be the op id.")
@click.option("--private", is_flag=True, help="Create the repo as a private one.")
@click.option("--create-pr", is_flag=True, help="Open a pull request in place of committing.")
@click.option("--dry-run", is_flag=True, help="Do everything but change the Hub.")
@click.option("--skip-tests", is_flag=True, help="For a machine without an adapter.")
@options.device
@options.as_json
@options.hub()
def publish(kernel: str, repo_id: str, device: str | None, as_json: bool, access: HubAccess, **switches: bool) -> None:
    """Check, test and commit a kernel to its version's branch.

    Refuses a change that would break callers of that version.
    """
    from hfkernels._authoring.releasing.publishing import publish_located

    located = options.find(kernel, access)
    with progress_bar() as progress:
        done = publish_located(located, repo_id, access, device, progress, **switches)
    if as_json:
        say_json(done)
        return
    if done.tests:
        say("Tests: " + ", ".join(f"{count} {status}" for status, count in done.tests.items() if count))
    say(_HEADLINES[done.status].format(done))
    for verb, paths in (("write", done.changed), ("remove", done.removed)):
        for path in paths:
            say(f"  {verb} {path}")
    if done.commit and not done.pr_url:
        say(f"The commit to pin: {done.commit}")


@click.command()
@click.argument("old")
@click.argument("new")
@options.as_json
@options.hub()
def diff(old: str, new: str, as_json: bool, access: HubAccess) -> None:
    """Compare two kernels, and fail if NEW would break a caller of OLD.

    It compares their contracts and files, and plans OLD's cases on NEW. If an owner is not trusted, nothing is
    evaluated and no case is planned.
    """
    from hfkernels._authoring.releasing.compatibility import contract_changes, file_changes
    from hfkernels._authoring.releasing.old_cases import case_changes

    (before, trusts_old), (after, trusts_new) = _find_with_trust(old, access), _find_with_trust(new, access)
    planned, broken_cases = case_changes(before, after) if trusts_old and trusts_new else (None, [])
    changes = sorted(contract_changes(before.contract, after.contract) + broken_cases, key=lambda c: not c.breaking)
    files = file_changes(before.files.files, after.files.files)
    breaking = sum(change.breaking for change in changes)
    if as_json:
        verdict = {"breaking": breaking > 0, "changes": changes, "files": files, "cases_planned": planned}
        say_json({"old": str(before), "new": str(after), **verdict})
    else:
        for change in changes:
            say_as("breaking" if change.breaking else "compatible", change.text)
        for name, how in files.items():
            say_as(f"file {how}", name)
        if breaking:
            say(f"{counted(breaking, 'change')} would break callers, so this needs a new version.")
        else:
            say("No change to the contract breaks a caller." if changes else "The contract is the same.")
        if planned is None:
            untrusted = new if trusts_old else old
            say(f"Only contracts were compared: {untrusted} is not trusted. --trust-remote-code plans the cases too.")
        elif not planned:
            say("Only contracts were compared: the old kernel has no cases.")
        elif not broken_cases:
            say(f"Planned {counted(planned, 'case')} of the old kernel on the new one, and none broke.")
    if breaking:
        raise click.exceptions.Exit(1)


def _find_with_trust(kernel: str, access: HubAccess) -> tuple[Located, bool]:
    """The kernel, and whether its expressions may be evaluated."""
    try:
        return options.find(kernel, access), True
    except UntrustedKernelError:
        return options.find_to_read(kernel, access), False

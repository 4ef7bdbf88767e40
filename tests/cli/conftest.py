from support.authoring import hub, starter  # noqa: F401

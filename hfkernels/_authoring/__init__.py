"""From an empty folder to a published version: scaffolding, checks, tests, benchmarks, cards, builds and publishing."""

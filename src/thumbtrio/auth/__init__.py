"""Tokens: our own (`credentials`, `identity`), and callers' (`settings`, `tokens`, `oidc`)."""

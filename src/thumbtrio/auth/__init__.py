"""Tokens: the service's own (`credentials`, `identity`), and its callers' (`tokens`, `oidc`)."""

"""Fakes, fault injection and conformance suites."""

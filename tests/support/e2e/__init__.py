"""Helpers for tests against the real stack: the sandbox, the operator and each test's harness."""

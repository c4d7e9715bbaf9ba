"""The fault rig. docs/contributing/fault-tests.md describes it."""

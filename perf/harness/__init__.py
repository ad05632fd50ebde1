"""Runs the scenarios of perf/compare."""

"""The parts of scripts/check-release."""

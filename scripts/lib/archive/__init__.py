"""The cases of scripts/check-archive, and the broker that each of them gets."""

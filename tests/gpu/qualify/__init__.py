"""Qualifies a machine with a GPU. `plan.py` lists the checks, and a new one goes there."""

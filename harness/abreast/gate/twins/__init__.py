"""Which twins a change needs, and what checking them shows. step.py is the way in."""

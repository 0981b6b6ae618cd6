"""Which of a change's functions have gained or saved the time. Start at step.py."""

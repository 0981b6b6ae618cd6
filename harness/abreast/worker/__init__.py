"""Runs inside a target's environment, where abreast need not be installed.

Code here imports only the standard library, the engine under test and, relatively, itself.
"""

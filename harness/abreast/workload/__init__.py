"""Workloads: seeded lists of requests, made of token ids."""

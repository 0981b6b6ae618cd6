"""How an engine tells a twin from another model: by a key of its configuration."""

MARK = "abreast_twin"
SEEDED = "seeded"  # as its value: it has no weights, and the engine is to make them up by name
SEEDED_NAMES = "seeded_weights"  # among a launch's settings: a digest of those names and shapes
DRAFTER = "drafter"  # the folder, inside a twin's, of its draft model or head; and its name as one

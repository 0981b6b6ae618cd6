"""Reports, drawn from a result alone."""

FORMATS = ("markdown", "html", "csv", "json", "junit", "vllm-bench", "github")
BY_EXTENSION = {".html": "html", ".htm": "html", ".csv": "csv", ".json": "json", ".xml": "junit"}

"""The formats of reports, known without importing what draws them."""

FORMATS = ("markdown", "html", "csv", "json", "junit", "vllm-bench")
BY_EXTENSION = {".html": "html", ".htm": "html", ".csv": "csv", ".json": "json", ".xml": "junit"}

"""The client of OpenAI-compatible servers. It runs beside abreast, and may use its libraries."""

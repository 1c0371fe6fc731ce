"""The server that stands between clients and a model, with its page and its metrics."""

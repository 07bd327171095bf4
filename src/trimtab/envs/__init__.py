"""Adapters that turn every environment library into one clean kind of batch."""

"""Compiling, launching and tuning as plain async calls. Nothing here knows of HTTP."""

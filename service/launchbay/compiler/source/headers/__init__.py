"""Knows the headers that a source includes but does not send, and stands in for those that NVRTC lacks."""

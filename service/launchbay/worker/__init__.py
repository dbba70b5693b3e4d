"""The process that owns a device's context and runs plans on it, for one API key."""

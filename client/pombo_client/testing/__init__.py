"""A real relay, strict push services and fake devices, for tests."""

from tests.support.providers import clock, emulators, providers

__all__ = ["clock", "emulators", "providers"]

"""`pombo-client demo`: a tour in the terminal, or a server for tests in other languages."""

"""Moving registrations in and out: import, export and rekey."""

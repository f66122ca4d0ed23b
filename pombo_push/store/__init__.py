"""Redis: registrations, the schedule, encryption at rest, and the private server."""

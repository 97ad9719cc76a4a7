"""The journal of every input and all that came of it, in SQLite or PostgreSQL."""

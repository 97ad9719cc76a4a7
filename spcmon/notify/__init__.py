"""Tells people and other systems about alarms, through an outbox kept in the store."""

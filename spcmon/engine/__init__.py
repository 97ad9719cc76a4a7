"""State and step: an input goes in, events come out. There is no clock, I/O or thread here."""

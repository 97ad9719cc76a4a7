"""What a run came to: its tables, a summary for the terminal, and a page to send."""

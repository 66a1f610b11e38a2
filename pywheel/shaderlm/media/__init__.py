"""Pictures and sound: from a file's bytes to the rows that stand in a prompt in place of tokens."""

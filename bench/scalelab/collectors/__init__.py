"""What is read from the servers and the machine during a trial."""

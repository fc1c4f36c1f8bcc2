"""Finding out why one side is slower: a separate pass that compares statements and profiles."""

"""One file a pattern. None knows Falcon or another pattern, and each is handed its clock and its random source."""

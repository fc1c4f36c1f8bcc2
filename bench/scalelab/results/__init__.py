"""Result files: their format, and where and when they are written."""

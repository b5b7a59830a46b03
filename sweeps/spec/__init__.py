"""The typed form of sweep files and site files."""

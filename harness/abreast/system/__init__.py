"""What any program needs of its host: files, paths, a cache, the machine and a terminal."""

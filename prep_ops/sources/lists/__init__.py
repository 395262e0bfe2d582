"""Lists as people save them: any common format, compression and encoding."""

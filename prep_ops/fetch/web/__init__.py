"""The image downloader, made for lists that a stranger wrote and hosts that misbehave."""

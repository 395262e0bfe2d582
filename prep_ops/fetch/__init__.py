"""Internal. Getting bytes: images from the web, files from disk, S3 and HTTP, and members of archives."""

"""Getting bytes from the web, buckets and disk.

Start with `locations.py`. `web/` fetches pictures, `inputs/` a source's own files, and `containers/` their members.
"""

"""Internal. A folder or S3 behind one small interface, and the content-addressed files kept in it."""

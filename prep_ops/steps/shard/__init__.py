"""The shard step: write each part's kept rows as shards, and read its new files back."""

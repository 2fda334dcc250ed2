"""Sources of rows, the roles of their columns, preprocessors and shards."""

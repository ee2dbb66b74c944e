"""From a table's columns to feature vectors: schema, column selection, encoding and scaling."""

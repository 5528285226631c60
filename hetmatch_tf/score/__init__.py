"""Batch scoring: a Beam job that writes every ad's suggestions as Parquet shards."""

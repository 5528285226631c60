"""What the Beam pipelines share: runner selection, a threaded DoFn, and a shuffle of tables by shard."""

"""Collective operations over a fit's shards: its workers, each with some rows. One device is one shard."""

"""Several monitors that share a plant's partitions, each built on the live loop."""

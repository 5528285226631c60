"""Samples the graph into blocks: GraphTensors that each hold many seed ads and their shared neighbourhood."""

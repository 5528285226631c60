"""Trains the towers on sampled blocks: masks some edges, predicts them, and keeps the best checkpoint."""

"""Turns the codes and numbers of a plan into sentences, with one module for each action."""

"""Evaluation, saliency and video."""

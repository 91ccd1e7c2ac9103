"""The learner, the training loop and schedules."""

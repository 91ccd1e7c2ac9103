"""Many runs on Ray, with their scores, statistics and plots."""

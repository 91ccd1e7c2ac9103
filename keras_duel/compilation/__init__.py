"""The only code that deals with XLA, bfloat16 and weight copies."""

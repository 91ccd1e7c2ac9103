"""Environment pools, Atari, and the only code that deals with autoreset modes."""

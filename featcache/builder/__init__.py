"""From a listing to a committed cache. `build.py` has the steps in order."""

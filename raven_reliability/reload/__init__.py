"""`raven-reliability reload`, which only asks. `serving/reloading.py` does the work."""

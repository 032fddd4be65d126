"""What every adapter must do, through its real SDK. An adapter joins in `backends.py`."""

"""What happens inside an attempt, whatever the adapter::

    dialogue    calls the adapter until it has an answer that may be published
    ├── compactor   makes room between two of those calls
    └── turn    all that the adapter sees, and the one tool loop
        └── step    the one request step: takes input, retries, records and judges a reply
            └── meter   the request's slot, and its charge

It knows the actors only through the small protocols of `attempt_view`.
"""

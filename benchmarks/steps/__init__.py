"""Conversations over HTTP: the model server, and the clients whose CPU is measured."""

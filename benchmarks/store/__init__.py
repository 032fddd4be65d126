"""What the store costs, beside LangGraph's savers."""

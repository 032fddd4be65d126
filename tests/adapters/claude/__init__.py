"""What is particular to the claude adapter, through the bundled binary."""

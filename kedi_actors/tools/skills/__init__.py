"""Skills: folders of instructions that a model lists and reads when it needs them."""

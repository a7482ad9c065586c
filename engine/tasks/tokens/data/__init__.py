"""Turns text, chats and prompts into tokens, and those into packed batches."""

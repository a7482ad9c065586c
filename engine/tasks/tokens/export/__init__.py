"""Writes a trained model for transformers, PEFT and llama.cpp. None of it loads a framework."""

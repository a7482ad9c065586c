"""Language models on tokens: a pretrained base that is fine-tuned, or a new Llama-shaped model."""

"""GPT-2 and Llama models in the format of Hugging Face's `transformers`, on our decoder."""

from backcheck.impl.pretrained.loading import load_pretrained
from backcheck.impl.pretrained.names import transformers_gradients, transformers_parameters

load_gpt2 = load_pretrained

__all__ = ["load_gpt2", "load_pretrained", "transformers_gradients", "transformers_parameters"]

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from shinpan.providers.local.model import LocalModel


@pytest.fixture(scope="session")
def tokenizer(small_model):
    return AutoTokenizer.from_pretrained(small_model)


@pytest.fixture(scope="session")
def tiny_model(tokenizer):
    """Makes a float32 model of any architecture with seeded random weights, in which every token matters."""

    def make(architecture="llama", **settings):
        torch.manual_seed(0)
        config = AutoConfig.for_model(
            architecture,
            vocab_size=len(tokenizer),
            hidden_size=32,
            intermediate_size=32,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            head_dim=8,
            initializer_range=0.3,
            bos_token_id=tokenizer.bos_token_id,
            eos_token_id=tokenizer.eos_token_id,
            **settings,
        )
        return LocalModel(AutoModelForCausalLM.from_config(config).eval(), tokenizer)

    return make

"""Real small models for tests."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.programs import free_port, serving
from tests.support.proxy import ConnectProxy

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def small_model():
    """The folder of a small chat model, for `local:FOLDER`. It follows a schema but judges at random."""
    hub = pytest.importorskip("huggingface_hub", reason="it needs the `local` extra")
    return hub.snapshot_download(
        SMALL_MODEL, allow_patterns=["*.json", "model.safetensors"], ignore_patterns="*/*"
    )


@pytest.fixture(scope="session")
def llama_server(request, tmp_path_factory):
    """The base URL of llama.cpp's own server, which serves the small model under any name."""
    program = shutil.which("llama-server")
    if not program:
        pytest.skip("llama-server is not on PATH; conda-forge's llama.cpp package has it")
    folder = tmp_path_factory.mktemp("llama")
    write_gguf(Path(request.getfixturevalue("small_model")), folder / "small.gguf")
    port = free_port()
    # With one slot, the instructions that calls share are read once.
    options = f"--host 127.0.0.1 --port {port} --ctx-size 4096 --parallel 1 --threads 1 --offline".split()
    command = [program, "-m", folder / "small.gguf", *options]
    with serving(command, f"http://127.0.0.1:{port}/health", folder / "server.log"):
        yield f"http://127.0.0.1:{port}/v1"


@pytest.fixture(scope="session")
def ollama_server(request, tmp_path_factory):
    """The address of Ollama's own server, which has the small model as `small`."""
    program = shutil.which("ollama")
    if not program:
        pytest.skip("ollama is not on PATH; conda-forge's ollama package has it")
    folder, address = tmp_path_factory.mktemp("ollama"), f"127.0.0.1:{free_port()}"
    # It follows no link out of a model's folder, and the hub's files are links.
    shutil.copytree(request.getfixturevalue("small_model"), folder / "model")
    (folder / "Modelfile").write_text("FROM ./model\nPARAMETER num_thread 1\n")
    with ConnectProxy(refusal=403) as elsewhere:
        env = {"HOME": str(folder), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
        env |= {"HTTP_PROXY": elsewhere.url, "HTTPS_PROXY": elsewhere.url}
        with serving([program, "serve"], f"http://{address}/api/version", folder / "server.log", env=env):
            subprocess.run([program, "create", "small"], cwd=folder, env=env, check=True, capture_output=True)
            yield address
    assert not elsewhere.heads, "Ollama tried to reach another host"


def write_gguf(folder, path):
    """Convert a Llama-shaped model with SmolLM's tokenizer to llama.cpp's format."""
    import gguf
    from safetensors.torch import load_file

    config = read_json(folder / "config.json")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, folder, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, weight in load_file(folder / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp interleaves the two rotary halves of a head
            weight = (
                weight.reshape(-1, 2, head_size // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
            )
        # conda-forge's build has no AVX, and so widens 16-bit weights far more slowly than 8-bit ones.
        kind = gguf.GGMLQuantizationType.Q8_0 if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        packed = gguf.quantize(weight.float().numpy(), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), packed, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(writer, folder, config):
    from gguf import TokenType

    tokenizer = read_json(folder / "tokenizer.json")
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([TokenType.CONTROL if token in special else TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json(folder / "tokenizer_config.json")["chat_template"])


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))

"""Turns SmolLM2's published files into the GGUF that llama.cpp loads, without PyTorch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Tensor = NDArray[np.float32]
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def convert(config: Path, tokenizer: Path, weights: Path, target: Path) -> None:
    settings = json.loads(config.read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    try:
        _add_sizes(writer, settings)
        _add_tokenizer(writer, settings, json.loads(tokenizer.read_bytes()))
        _add_tensors(writer, settings, weights)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _add_sizes(writer: gguf.GGUFWriter, settings: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(settings["num_hidden_layers"])
    writer.add_context_length(settings["max_position_embeddings"])
    writer.add_embedding_length(settings["hidden_size"])
    writer.add_feed_forward_length(settings["intermediate_size"])
    writer.add_head_count(settings["num_attention_heads"])
    writer.add_head_count_kv(settings["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(settings["rms_norm_eps"])
    writer.add_rope_freq_base(settings["rope_theta"])


def _add_tokenizer(
    writer: gguf.GGUFWriter, settings: dict[str, Any], tokenizer: dict[str, Any]
) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(settings["bos_token_id"])
    writer.add_eos_token_id(settings["eos_token_id"])
    # This model's start token also opens every turn, so the chat template supplies it.
    writer.add_add_bos_token(False)


def _add_tensors(writer: gguf.GGUFWriter, settings: dict[str, Any], weights: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, settings["num_hidden_layers"])
    for source, tensor in _read_safetensors(weights):
        name = names.get_name(source, try_suffixes=(".weight",))
        if name is None:
            raise ValueError(f"unknown tensor {source}")
        if ".attn_q." in name:
            tensor = _interleave(tensor, settings["num_attention_heads"])
        elif ".attn_k." in name:
            tensor = _interleave(tensor, settings["num_key_value_heads"])
        if tensor.ndim == 1:  # llama.cpp wants the norms at full precision.
            writer.add_tensor(name, tensor)
        else:
            writer.add_tensor(name, gguf.quantize(tensor, Q8_0), raw_dtype=Q8_0)


def _interleave(tensor: Tensor, heads: int) -> Tensor:
    """Reorders a weight's rows within each attention head, as llama.cpp expects them.

    Transformers pairs a head's two halves for rotary embedding; llama.cpp pairs neighbours.
    """
    halves = tensor.reshape(heads, 2, -1, tensor.shape[1])
    return np.stack([halves[:, 0], halves[:, 1]], axis=2).reshape(tensor.shape)


def _read_safetensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    """Yields each bfloat16 tensor of a safetensors file by name, as float32.

    It is read by hand because numpy has no bfloat16, which is simply the top half of a float32.
    """
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        if header_size > path.stat().st_size:
            raise ValueError(f"{path.name} is damaged")
        header = json.loads(file.read(header_size))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] != "BF16":
                raise ValueError(f"{name} is {entry['dtype']}, not BF16")
            start, end = entry["data_offsets"]
            file.seek(8 + header_size + start)
            bits = np.frombuffer(file.read(end - start), "<u2").astype(np.uint32)
            bits <<= 16
            yield name, bits.view(np.float32).reshape(entry["shape"])

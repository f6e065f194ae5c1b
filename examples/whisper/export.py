"""Save Whisper as an fp16 Core ML encoder and decoder, with the inputs that apps give them."""

import argparse
from pathlib import Path

import coremltools as ct
import numpy as np
import torch
from transformers import WhisperForConditionalGeneration

MODEL = "openai/whisper-tiny"
CONTEXT = 224


class Encoder(torch.nn.Module):
    """Takes and gives [1, channels, 1, positions], the layout of the Neural Engine."""

    def __init__(self, whisper):
        super().__init__()
        self.body = whisper.model.encoder

    def forward(self, mel):
        return self.body(mel.squeeze(2)).last_hidden_state.transpose(1, 2).unsqueeze(2)


class Decoder(torch.nn.Module):
    """One step. It returns the new column of each cache, which the caller writes."""

    def __init__(self, whisper):
        super().__init__()
        self.body, self.head = whisper.model.decoder, whisper.proj_out

    @staticmethod
    def attend(attention, x, keys, values, bias=0):
        """`x` is [1, channels], and the keys and values are [channels, positions]."""
        shape = attention.num_heads, attention.head_dim, -1
        query = attention.q_proj(x).reshape(shape).transpose(1, 2) * attention.head_dim**-0.5
        weights = (query @ keys.reshape(shape) + bias).softmax(-1)
        return attention.out_proj((weights @ values.reshape(shape).transpose(1, 2)).reshape(1, -1))

    def forward(self, token, position, key_cache, value_cache, update, encoded, padding):
        x = self.body.embed_tokens(token) + self.body.embed_positions.weight[position]
        stacks = [c.reshape(len(self.body.layers), -1, CONTEXT) for c in (key_cache, value_cache)]
        audio, columns = encoded.flatten(0, 2).T, []
        for index, layer in enumerate(self.body.layers):
            own, cross = layer.self_attn, layer.encoder_attn
            normed = layer.self_attn_layer_norm(x)
            columns.append([own.k_proj(normed).T, own.v_proj(normed).T])
            pairs = zip(stacks, columns[-1], strict=True)
            blends = [stack[index] * (1 - update) + new * update for stack, new in pairs]
            x = x + self.attend(own, normed, *blends, padding)
            heard = cross.k_proj(audio).T, cross.v_proj(audio).T
            x = x + self.attend(cross, layer.encoder_attn_layer_norm(x), *heard)
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        keys, values = (torch.cat(new).reshape(1, -1, 1, 1) for new in zip(*columns, strict=True))
        return self.head(self.body.layer_norm(x))[None], keys, values


def save(module, inputs, outputs, path):
    """`inputs` has the shape of each. Those of one axis are integers."""
    types = [np.int32 if len(shape) == 1 else np.float16 for shape in inputs.values()]
    example = [torch.zeros(s, dtype=torch.int32 if len(s) == 1 else None) for s in inputs.values()]
    ct.convert(
        torch.jit.trace(module.eval(), example, check_trace=False),
        inputs=list(map(ct.TensorType, inputs, inputs.values(), types)),
        outputs=[ct.TensorType(name, dtype=np.float16) for name in outputs],
        minimum_deployment_target=ct.target.iOS18,
        skip_model_load=True,
    ).save(str(path))


@torch.no_grad()
def export(model, folder):
    whisper = WhisperForConditionalGeneration.from_pretrained(model, dtype=torch.float32)
    config = whisper.config
    folder.mkdir(parents=True, exist_ok=True)
    mel = {"melspectrogram_features": (1, config.num_mel_bins, 1, 2 * config.max_source_positions)}
    save(Encoder(whisper), mel, ["encoder_output_embeds"], folder / "encoder.mlpackage")
    cache = 1, config.decoder_layers * config.d_model, 1, CONTEXT
    inputs = {
        "input_ids": (1,),
        "cache_length": (1,),
        "key_cache": cache,
        "value_cache": cache,
        "kv_cache_update_mask": (1, CONTEXT),
        "encoder_output_embeds": (1, config.d_model, 1, config.max_source_positions),
        "decoder_key_padding_mask": (1, CONTEXT),
    }
    outputs = ["logits", "key_cache_updates", "value_cache_updates"]
    save(Decoder(whisper), inputs, outputs, folder / "decoder.mlpackage")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for encoder.mlpackage and decoder.mlpackage")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    options = parser.parse_args()
    export(options.model, options.folder)

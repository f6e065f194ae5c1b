"""Chat with a converted Core ML language model. The answer is printed as it is made."""

import argparse
import sys
import time

import numpy as np

import ir2onnx

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Function:
    """One function of the model. Its inputs are told apart by their names."""

    def __init__(self, session):
        self.session = session
        self.roles = {name: self.role_of(name.lower()) for name in session.inputs}
        ports = {role: session.inputs[name] for name, role in self.roles.items()}
        if len(ports) < len(self.roles) or not {"tokens", "mask"} <= ports.keys():
            sys.exit(f"expected tokens, a mask and perhaps positions, but found {list(self.roles)}")
        mask = ports["mask"]
        # Each is None where the model is flexible.
        self.length, self.width = ports["tokens"].shape[-1], mask.shape[-1]
        self.context = self.width or (mask.ranges and mask.ranges[-1][1]) or sys.maxsize

    @staticmethod
    def role_of(name):
        if "mask" in name:
            return "mask"
        return "positions" if "position" in name else "start" if "pos" in name else "tokens"

    def __call__(self, tokens, start):
        """The logits after the last token, or None if the model gives only those of the padding.

        Padding lands on positions that are written later.
        """
        positions = start + np.arange(self.length or len(tokens))
        keys = np.arange(self.width or positions[-1] + 1)
        values = {
            "tokens": np.pad(tokens, (0, len(positions) - len(tokens))),
            "mask": np.where(keys > positions[:, None], -np.inf, 0),
            "positions": positions,
            "start": positions[:1],
        }
        feeds = {
            name: np.array(values[self.roles[name]], port.dtype, ndmin=len(port.shape))
            for name, port in self.session.inputs.items()
        }
        logits = self.session(feeds)[self.session.outputs[0]]
        rows = logits.reshape(-1, logits.shape[-1])
        if len(rows) < len(positions):  # With --last-logits, there is one row.
            return rows[0].astype(np.float32) if len(tokens) == len(positions) else None
        return rows[len(tokens) - 1].astype(np.float32)


class Model:
    """Remembers which tokens the cache holds, so that each turn reads only what is new."""

    def __init__(self, sessions):
        self.functions = sorted(map(Function, sessions), key=lambda f: f.length or sys.maxsize)
        self.context = min(function.context for function in self.functions)
        self.cached = []

    def logits_after(self, tokens):
        pairs = enumerate(zip(self.cached, tokens[:-1], strict=False))
        shared = min(len(self.cached), len(tokens) - 1)
        start = next((index for index, (old, new) in pairs if old != new), shared)
        while start < len(tokens):
            function = self.functions[0 if start == len(tokens) - 1 else -1]
            # Near the end of the cache, a piece of fixed length starts earlier so that it fits.
            start = min(start, self.context - (function.length or 0))
            piece = tokens[start : start + (function.length or len(tokens))]
            logits, start = function(piece, start), start + len(piece)
        if logits is None:
            logits = self.functions[0](tokens[-1:], len(tokens) - 1)
        if logits is None:
            sys.exit("a model of one fixed length must be converted without --last-logits")
        self.cached = list(tokens)
        return logits

    def generate(self, prompt, most, end, temperature=0.0):
        tokens, random = list(prompt), np.random.default_rng()
        for _ in range(min(most, self.context - len(prompt))):
            logits = self.logits_after(tokens)
            if temperature:
                logits += temperature * random.gumbel(size=logits.shape)
            tokens.append(int(logits.argmax()))
            if tokens[-1] == end:
                return
            yield tokens[-1]


def answer(model, tokenizer, messages, options):
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    prompt = tokenizer.encode(text, add_special_tokens=False)
    if len(prompt) >= model.context:
        sys.exit(f"the conversation has outgrown the model's {model.context} positions")
    tokens, times, shown = [], [], ""
    for token in model.generate(
        prompt, options.tokens, tokenizer.eos_token_id, options.temperature
    ):
        tokens.append(token)
        times.append(time.perf_counter())
        # A character may span several tokens, so hold back an unfinished one.
        text = tokenizer.decode(tokens, clean_up_tokenization_spaces=False).rstrip("\ufffd")
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print()
    if len(times) > 1:
        print(f"[{(len(times) - 1) / (times[-1] - times[0]):.0f} tokens/s]", file=sys.stderr)
    return shown


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an .onnx file from `ir2onnx convert`")
    parser.add_argument("question", nargs="?", help="without one, each line typed is a question")
    parser.add_argument("--function", help="a second function that was converted with the first")
    parser.add_argument("--tokenizer", default=TOKENIZER, help="a Hugging Face name, or a folder")
    parser.add_argument("--tokens", type=int, default=256, help="at most this many in an answer")
    parser.add_argument("--temperature", type=float, default=0.0)
    options = parser.parse_intermixed_args()
    from transformers import AutoTokenizer

    tokenizer, messages = AutoTokenizer.from_pretrained(options.tokenizer), []
    session = ir2onnx.load(options.model)
    model = Model([session, session.function(options.function)] if options.function else [session])
    for question in [options.question] if options.question else sys.stdin:
        messages.append({"role": "user", "content": question.strip()})
        messages.append(
            {"role": "assistant", "content": answer(model, tokenizer, messages, options)}
        )


if __name__ == "__main__":
    try:
        main()
    except ir2onnx.Error as error:
        sys.exit(str(error))

"""Make tiny models with random weights, with the tools that people export and quantize with.

    PYTHON benchmarks/exporters.py FOLDER [NAME...]

PYTHON needs torch, onnxscript, transformers, onnxruntime, onnxruntime-genai,
onnxruntime-extensions, skl2onnx and pandas. Each model is FOLDER/NAME/model.onnx. One that was
quantized has its source beside it, as float.onnx.
"""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn import compose, ensemble, feature_extraction, linear_model, pipeline, preprocessing
from torch import nn

WORDS = [first + second for first in ("ba", "ko", "mi", "tu", "ze") for second in "dlnrst"]
FREE = torch.export.Dim.DYNAMIC


def export(module, path, example, free_axes):
    shapes = tuple(dict.fromkeys(free_axes, FREE) for _ in example)
    torch.onnx.export(module.eval(), example, path, dynamo=True, dynamic_shapes=shapes)


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 64, "intermediate_size": 128, "vocab_size": 256}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2}
    config = LlamaConfig(**sizes, **heads, initializer_range=0.1, max_position_embeddings=256)
    return LlamaForCausalLM(config)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.llama = llama()

    def forward(self, input_ids, attention_mask):
        return self.llama(input_ids, attention_mask, use_cache=False).logits


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(12, 32, 2, batch_first=True), nn.Linear(32, 5)

    def forward(self, frames):
        return self.head(self.lstm(frames)[0])


def convolutions():
    layers = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 32)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
        nn.init.kaiming_normal_(layers[-3].weight)
    return nn.Sequential(*layers)


class Detector(nn.Module):
    """A detector that keeps its best boxes over a threshold, so their number varies."""

    def __init__(self):
        super().__init__()
        self.backbone, self.head = convolutions(), nn.Conv2d(32, 5, 1)

    def forward(self, images):
        cells = self.head(self.backbone(images)).flatten(2).transpose(1, 2)[0]
        scores, best = cells[:, 4].sigmoid().topk(20)
        is_kept = scores > 0.5
        return cells[best, :4][is_kept].exp() * 8, scores[is_kept]


def dynamo_decoder(path):
    ids = torch.randint(256, (2, 7))
    export(Decoder(), path, (ids, torch.ones_like(ids)), (0, 1))


def dynamo_lstm(path):
    export(Tagger(), path, (torch.randn(2, 7, 12),), (0, 1))


def dynamo_detector(path):
    export(Detector(), path, (torch.randn(1, 3, 64, 64),), (2, 3))


def genai(precision, provider, path):
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    source = path.parent / "source"
    llama().save_pretrained(source)
    words = models.WordLevel({word: at for at, word in enumerate(WORDS)}, WORDS[0])
    PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words)).save_pretrained(source)
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", provider]
    places = ["-i", source, "-o", path.parent, "-c", source / "cache"]
    options = ["-p", precision, "--extra_options", "hf_token=false"]
    subprocess.run([*builder, *places, *options], check=True)
    shutil.rmtree(source)


class Pictures(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"input": torch.randn(4, 3, 32, 32).numpy()} for _ in range(8))

    def get_next(self):
        return next(self.feeds, None)


def classifier(path):
    """Write the float model that a quantizer starts from, and return its path."""
    head = [nn.Flatten(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 10)]
    source = path.with_name("float.onnx")
    export(nn.Sequential(convolutions(), *head), source, (torch.randn(2, 3, 32, 32),), (0,))
    return source


def decoder(path):
    dynamo_decoder(source := path.with_name("float.onnx"))
    return source


def without_shapes(source):
    """ORT's quantizers stop at some of the shapes that the exporter declares."""
    model = onnx.load(source)
    model.graph.ClearField("value_info")
    return model


def static(form, path):
    how = {"quant_format": form, "per_channel": True, "reduce_range": True}
    types = {"activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(without_shapes(classifier(path)), path, Pictures(), **how, **types)


def dynamic(path):
    quantization.quantize_dynamic(without_shapes(decoder(path)), path, reduce_range=True)


def four_bits(form, path):
    config = nbits.DefaultWeightOnlyQuantConfig(32, is_symmetric=True, quant_format=form)
    quantizer = nbits.MatMulNBitsQuantizer(onnx.load(decoder(path)), algo_config=config)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def float16(path):
    from onnxruntime.transformers import float16, onnx_model

    model = onnx_model.OnnxModel(float16.convert_float_to_float16(onnx.load(classifier(path))))
    model.topological_sort()
    onnx.save(model.model, path)


def table(rng):
    """Return columns on the scales of an age, an income and a rate, and labels that follow them."""
    columns = rng.normal([45, 60_000, 0.02], [12, 20_000, 0.005], (400, 3)).astype(np.float32)
    return columns, (preprocessing.scale(columns).sum(axis=1) + rng.normal(size=400) > 0) * 1


def forest(path):
    columns, labels = table(np.random.default_rng(0))
    trees = ensemble.RandomForestClassifier(10, max_depth=5, random_state=0)
    onnx.save(to_onnx(trees.fit(columns, labels), columns[:1]), path)


def text(path):
    rng = np.random.default_rng(0)
    lines = [" ".join(rng.choice(WORDS, 8)) for _ in range(200)]
    counting = feature_extraction.text.TfidfVectorizer(ngram_range=(1, 2), min_df=3)
    steps = pipeline.make_pipeline(counting, linear_model.LogisticRegression())
    steps.fit(lines, [line.count("ba") > line.count("ko") for line in lines])
    types, options = [("text", StringTensorType([None, 1]))], {id(counting): {"locale": "C"}}
    onnx.save(to_onnx(steps, initial_types=types, options=options), path)


def categories(path):
    import pandas as pd

    rng = np.random.default_rng(0)
    columns, labels = table(rng)
    frame = pd.DataFrame(columns, columns=["age", "income", "rate"])
    frame["town"], frame["code"] = rng.choice(WORDS[:6], 400), rng.choice([110, 250, 990], 400)
    encoding = compose.make_column_transformer(
        (preprocessing.StandardScaler(), ["age", "income", "rate"]),
        (preprocessing.OneHotEncoder(), ["town"]),
        (preprocessing.OneHotEncoder(), ["code"]),
    )
    trees = ensemble.GradientBoostingRegressor(n_estimators=20, random_state=0)
    steps = pipeline.make_pipeline(encoding, trees).fit(frame, labels + frame["code"] / 1000)
    kinds = [FloatTensorType] * 3 + [StringTensorType, Int64TensorType]
    types = [(name, kind([None, 1])) for name, kind in zip(frame, kinds, strict=True)]
    onnx.save(to_onnx(steps, initial_types=types), path)


def tokenizer(path):
    """Write a BERT tokenizer of onnxruntime-extensions, in front of a small text classifier."""
    from onnxruntime_extensions import get_library_path

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    bag = nn.Sequential(nn.Embedding(len(vocabulary), 32), nn.Linear(32, 32), nn.Tanh())
    export(nn.Sequential(bag, nn.Linear(32, 4)), path, (torch.randint(9, (7,)),), (0,))
    model = onnx.load(path)
    ends = [model.graph.input.pop().name, "types", "mask"]
    words = {"domain": "ai.onnx.contrib", "vocab_file": "\n".join(vocabulary)}
    model.graph.node.insert(0, onnx.helper.make_node("BertTokenizer", ["text"], ends, **words))
    model.graph.input.append(
        onnx.helper.make_tensor_value_info("text", onnx.TensorProto.STRING, [None])
    )
    model.opset_import.add(domain="ai.onnx.contrib", version=1)
    onnx.save(model, path)
    path.with_name("library.txt").write_text(get_library_path())


MAKERS = {
    "dynamo-decoder": dynamo_decoder,
    "dynamo-lstm": dynamo_lstm,
    "dynamo-detector": dynamo_detector,
    "genai-fp32": partial(genai, "fp32", "cpu"),
    # The builder writes float16 inputs and outputs only for a GPU, which it does not need.
    "genai-fp16": partial(genai, "fp16", "cuda"),
    "genai-int4": partial(genai, "int4", "cpu"),
    "static-qdq": partial(static, quantization.QuantFormat.QDQ),
    "static-qoperator": partial(static, quantization.QuantFormat.QOperator),
    "dynamic": dynamic,
    "4-bit-qoperator": partial(four_bits, quantization.QuantFormat.QOperator),
    "4-bit-qdq": partial(four_bits, quantization.QuantFormat.QDQ),
    "float16": float16,
    "skl2onnx-forest": forest,
    "skl2onnx-text": text,
    "skl2onnx-categories": categories,
    "extensions-tokenizer": tokenizer,
}

if __name__ == "__main__":
    for name in sys.argv[2:] or MAKERS:
        target = Path(sys.argv[1], name, "model.onnx")
        target.parent.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        MAKERS[name](target)

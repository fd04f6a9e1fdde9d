import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, models, pre_tokenizers, processors


@pytest.fixture
def onnx_model(tmp_path):
    """Writes a real ONNX model that gives each listed word its label, and other words the first."""

    def write(labels, words, *, per_token):
        folder = tmp_path / "-".join(labels)
        folder.mkdir()
        vocabulary = {word: at for at, word in enumerate(["[UNK]", "[CLS]", "[SEP]", *words])}
        tokenizer = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
        tokenizer.enable_truncation(512)  # as stock files have it
        tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "config.json").write_text(json.dumps({"id2label": dict(enumerate(labels))}))
        table = np.zeros((len(vocabulary), len(labels)), dtype=np.float32)
        table[:, 0] = 8
        for word, label in words.items():
            table[vocabulary[word], labels.index(label)] = 16
        nodes = [helper.make_node("Gather", ["table", "input_ids"], ["tokens"])]
        if not per_token:
            nodes.append(helper.make_node("ReduceMax", ["tokens"], ["text"], axes=[1], keepdims=0))
        graph = helper.make_graph(
            nodes,
            "words",
            [helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, None])],
            [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)],
            [numpy_helper.from_array(table, "table")],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
        onnx.save(model, folder / "model.onnx")
        return folder

    return write

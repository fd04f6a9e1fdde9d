"""One vector for each word piece, distilled from a sentence encoder."""

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

BASE = "sentence-transformers/all-MiniLM-L6-v2"
WIDTH = 160


@torch.no_grad()
def distil() -> tuple[list[str], np.ndarray]:
    """Each piece is encoded alone, and the main directions of the results are kept."""
    tokenizer, encoder = AutoTokenizer.from_pretrained(BASE), AutoModel.from_pretrained(BASE).eval()
    known = tokenizer.get_vocab()
    pieces = sorted(known, key=known.get)
    alone = torch.tensor(
        [[tokenizer.cls_token_id, i, tokenizer.sep_token_id] for i in range(len(pieces))]
    )
    vectors = torch.cat([encoder(batch)[0].mean(1) for batch in alone.split(1024)]).numpy()
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors -= vectors.mean(0)
    directions = np.linalg.eigh(vectors.T @ vectors)[1][:, ::-1]
    vectors = vectors @ directions[:, :WIDTH]
    return pieces, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

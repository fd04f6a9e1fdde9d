"""The trajectory monitor's word vectors and heads: `python -m training.monitor`."""

"""Other inputs, made from an example. The caller asks eager PyTorch which of them are valid."""

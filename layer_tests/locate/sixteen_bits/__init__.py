"""Where a model without a defect loses its accuracy in FP16 or BF16."""

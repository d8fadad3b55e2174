"""What OpenVINO does at FP16 and BF16, carried out in FP32, so that any CPU can tell what such a device will lose."""

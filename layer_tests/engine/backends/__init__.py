"""What runs a captured module on a device. Each back end is one file, and `registry` lists them."""

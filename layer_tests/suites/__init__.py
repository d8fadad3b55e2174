"""Layer tests of arange, fill, celu, relu, leaky_relu and add."""

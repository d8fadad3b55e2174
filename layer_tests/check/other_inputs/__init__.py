"""Whether a model that is right for the given inputs is right for others. A capture can bake in values and sizes."""

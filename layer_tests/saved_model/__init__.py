"""A saved model, as jobs for the engine: is there a defect, and what did compression cost?"""

"""A saved model, as jobs for the pipeline: is there a defect, and what did compression cost?"""

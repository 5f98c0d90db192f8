"""The parts of `torch_compile.py`.

architectures   the models, their inputs and their sizes; add new ones there
trials          what a contestant is given, and how its answer is checked
contestants     how each runs a model. As a script, it is a contestant's process
records         what a run found, and its JSON
tables          the Markdown, and the targets
"""

"""OpenAI's chat protocol, in which `model` names a pipeline."""

"""Having a model write cases, from documents or from a few examples."""
